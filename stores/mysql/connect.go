package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"net"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mysql/internal/connstring"
)

var urlParts = regexp.MustCompile(`^(?i:mysql2?|mariadb)://([^/?#]*@)?([^/?#@]*)([/?][^#]*)?$`)

// No error quotes the URL, which may hold a password.
var errMalformedURL = evtoutbox.BadSetting("URL", "is not of the form mysql://USER:PASSWORD@HOST:PORT/DATABASE; percent-encode the user, the password and the parameters")

// Connect makes a pool of 16 connections from a URL such as mysql://user:password@host/database.
// The URL may also be JDBC's or an ORM's, or the driver's own user:password@tcp(host)/database.
// It does not wait for the server. Of several hosts between commas, it takes the writable one.
//
// It uses TLS where the server offers it. The parameters ssl-mode, ssl-ca, ssl-cert and ssl-key are as
// in the mysql client, and other clients' spellings work too. The rest go to go-sql-driver/mysql.
func Connect(rawURL string) (*sql.DB, error) {
	parts := urlParts.FindStringSubmatch(connstring.Translate(rawURL))
	if parts == nil {
		return nil, errMalformedURL
	}
	parsed, err := url.Parse("mysql://" + parts[1] + "host" + parts[3])
	// With a bare / or ? in it, part of a password would pass for a host, and be printed as one.
	if beforeValues, _, _ := strings.Cut(parts[3], "="); err != nil || strings.Contains(beforeValues, "@") {
		return nil, errMalformedURL
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return nil, errMalformedURL
	}
	ours, err := extractParameters(query)
	if err != nil {
		return nil, err
	}
	for name, value := range map[string]string{"timeout": "3s", "rejectReadOnly": "true"} {
		query.Set(name, cmp.Or(query.Get(name), value))
	}
	cfg, err := mysql.ParseDSN("/?" + strings.ReplaceAll(query.Encode(), "%2C", ","))
	if err != nil {
		return nil, evtoutbox.BadSetting("URL", "has a parameter that the driver refuses: %v", err)
	}
	cfg.User, cfg.DBName, cfg.Logger = cmp.Or(parsed.User.Username(), ours.first("user")), strings.TrimPrefix(parsed.Path, "/"), &mysql.NopLogger{}
	cfg.Passwd, _ = parsed.User.Password()
	cfg.Passwd = cmp.Or(cfg.Passwd, ours.first("password"))

	var servers firstWritable
	socket := strings.Trim(ours.first("socket", "unixsocket", "socketpath"), "()") // Prisma has it in brackets.
	for host := range strings.SplitSeq(parts[2], ",") {
		one := cfg.Clone()
		if one.Addr = host; socket != "" {
			one.Net, one.Addr = "unix", socket
		} else if host == "" {
			return nil, errMalformedURL
		} else if _, _, err := net.SplitHostPort(host); err != nil {
			one.Addr += ":3306"
		}
		if err := setTLS(one, ours); err != nil {
			return nil, err
		}
		connector, err := mysql.NewConnector(one)
		if err != nil {
			return nil, evtoutbox.BadSetting("URL", "cannot be used: %v", err)
		}
		servers.Connector, servers.all, servers.timeout = connector, append(servers.all, connector), cfg.Timeout
	}
	db := sql.OpenDB(servers)
	db.SetMaxOpenConns(16)
	db.SetMaxIdleConns(16)
	db.SetConnMaxIdleTime(time.Minute)
	return db, nil
}

// firstWritable tries every server at once, so that one which is silent costs nothing. It
// bounds the handshake too, as the driver's timeout does not.
type firstWritable struct {
	driver.Connector

	all     []driver.Connector
	timeout time.Duration
}

func (f firstWritable) Connect(ctx context.Context) (driver.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*cmp.Or(f.timeout, time.Hour))
	defer cancel()
	type result struct {
		conn driver.Conn
		err  error
	}
	results := make(chan result)
	for _, server := range f.all {
		go func() {
			conn, err := server.Connect(ctx)
			if err == nil && len(f.all) > 1 {
				conn, err = ifWritable(ctx, conn)
			}
			results <- result{conn, err}
		}()
	}
	var best result
	for range f.all {
		switch r := <-results; {
		case r.err == nil && best.conn == nil:
			best = r
			cancel()
		case r.err == nil:
			_ = r.conn.Close()
		case best.conn == nil && errorNumber(best.err) == 0:
			best = r
		}
	}
	return best.conn, best.err
}

func ifWritable(ctx context.Context, conn driver.Conn) (driver.Conn, error) {
	rows, err := conn.(driver.QueryerContext).QueryContext(ctx, "SELECT "+readOnlySQL, nil)
	if err == nil {
		answer := make([]driver.Value, 1)
		if err = cmp.Or(rows.Next(answer), rows.Close()); err == nil && answer[0] != int64(0) {
			err = readOnlyError()
		}
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}
