// Command apply runs goose or golang-migrate on a directory, as their own commands do:
//
//	apply TOOL (up | down) DIRECTORY DRIVER DSN
//
// It is a module of its own, since those tools require the client of every database that they know.
package main

import (
	"context"
	"log"
	"os"

	_ "github.com/go-sql-driver/mysql"
	"github.com/golang-migrate/migrate/v4"
	_ "github.com/golang-migrate/migrate/v4/database/mysql"
	_ "github.com/golang-migrate/migrate/v4/database/postgres"
	_ "github.com/golang-migrate/migrate/v4/database/sqlite"
	_ "github.com/golang-migrate/migrate/v4/source/file"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

func main() {
	log.SetFlags(0)
	tool, direction, dir, driver, dsn := os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5]
	run := map[string]func(direction, dir, driver, dsn string) error{"goose": runGoose, "golang-migrate": runMigrate}[tool]
	if err := run(direction, dir, driver, dsn); err != nil {
		log.Fatal(err)
	}
}

func runGoose(direction, dir, driver, dsn string) error {
	db, err := goose.OpenDBWithDriver(driver, dsn)
	if err != nil {
		return err
	}
	defer db.Close()
	return goose.RunContext(context.Background(), direction, db, dir)
}

func runMigrate(direction, dir, driver, dsn string) error {
	if driver != "postgres" {
		dsn = driver + "://" + dsn
	}
	m, err := migrate.New("file://"+dir, dsn)
	if err != nil {
		return err
	}
	defer m.Close()
	if direction == "down" {
		return m.Steps(-1)
	}
	return m.Up()
}
