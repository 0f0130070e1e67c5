-- name: CreateOrder :exec
INSERT INTO orders (item) VALUES ($1);
