package mysql

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"database/sql/driver"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var urlParts = regexp.MustCompile(`^(?i:mysql2?|mariadb)://([^/?#]*@)?([^/?#@]*)([/?][^#]*)?$`)

// Connect makes a pool of 16 connections from a URL such as mysql://user:password@host/database.
// It does not wait for the server. Of several hosts between commas, it takes the writable one.
//
// It uses TLS where the server offers it. The parameters ssl-mode, ssl-ca, ssl-cert and ssl-key are as
// in the mysql client, and other clients' spellings work too. The rest go to go-sql-driver/mysql.
func Connect(rawURL string) (*sql.DB, error) {
	// No error quotes the URL, which may hold a password.
	malformed := evtoutbox.BadSetting("URL", "is not of the form mysql://USER:PASSWORD@HOST:PORT/DATABASE; percent-encode the user, the password and the parameters")
	parts := urlParts.FindStringSubmatch(rawURL)
	if parts == nil {
		return nil, malformed
	}
	parsed, err := url.Parse("mysql://" + parts[1] + "host" + parts[3])
	// With a bare / or ? in it, part of a password would pass for a host, and be printed as one.
	if beforeValues, _, _ := strings.Cut(parts[3], "="); err != nil || strings.Contains(beforeValues, "@") {
		return nil, malformed
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return nil, malformed
	}
	ours := takeOurs(query)
	for name, value := range map[string]string{"timeout": "3s", "rejectReadOnly": "true"} {
		query.Set(name, cmp.Or(query.Get(name), value))
	}
	cfg, err := mysql.ParseDSN("/?" + strings.ReplaceAll(query.Encode(), "%2C", ","))
	if err != nil {
		return nil, evtoutbox.BadSetting("URL", "has a parameter that the driver refuses: %v", err)
	}
	cfg.User, cfg.DBName, cfg.Logger = cmp.Or(parsed.User.Username(), ours["user"]), strings.TrimPrefix(parsed.Path, "/"), &mysql.NopLogger{}
	cfg.Passwd, _ = parsed.User.Password()
	cfg.Passwd = cmp.Or(cfg.Passwd, ours["password"])

	var servers firstWritable
	for host := range strings.SplitSeq(parts[2], ",") {
		one := cfg.Clone()
		if one.Addr = host; ours["socket"] != "" {
			one.Net, one.Addr = "unix", ours["socket"]
		} else if host == "" {
			return nil, malformed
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

// takeOurs removes the parameters that the driver would take for the server's variables, and returns
// them by their names in lower case, with no dashes or underscores. Some tune other clients, and do nothing.
func takeOurs(query url.Values) map[string]string {
	known := strings.Fields(`user password socket strict tls ssl sslmode sslaccept sslca sslrootcert sslcert sslkey usessl requiressl verifyservercertificate
		sslverifycert sslverifyidentity reconnect autoreconnect pool connectionlimit pooltimeout connecttimeout sockettimeout encoding
		servertimezone useunicode characterencoding allowpublickeyretrieval`)
	ours := map[string]string{}
	for name := range query {
		if plain := strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(name)); slices.Contains(known, plain) {
			ours[plain] = query.Get(name)
			query.Del(name)
		}
	}
	return ours
}

// tlsModes has the mysql client's modes, and then what other clients call each.
var tlsModes = [][]string{
	{"disabled", "disable", "false", "0"},
	{"preferred", "prefer"},
	{"required", "require", "skipverify", "acceptinvalidcerts", `{"rejectunauthorized":false}`},
	{"verifyca"},
	{"verifyidentity", "verifyfull", "strict", "true", "1", `{"rejectunauthorized":true}`},
}

func tlsMode(ours map[string]string, hasAuthority bool) (string, error) {
	isTrue := func(name string) bool { return strings.EqualFold(ours[name], "true") }
	asked := cmp.Or(ours["sslmode"], ours["sslaccept"], ours["tls"], ours["ssl"])
	switch {
	case asked != "":
	case isTrue("sslverifyidentity"):
		return "verifyidentity", nil
	case hasAuthority || isTrue("sslverifycert") || isTrue("verifyservercertificate"):
		return "verifyca", nil
	case isTrue("usessl") || isTrue("requiressl"):
		return "required", nil
	case strings.EqualFold(ours["usessl"], "false"):
		return "disabled", nil
	default:
		return "preferred", nil
	}
	for _, names := range tlsModes {
		if slices.Contains(names, strings.ToLower(strings.NewReplacer("-", "", "_", "", " ", "").Replace(asked))) {
			if hasAuthority && (names[0] == "required" || names[0] == "preferred") && ours["sslmode"] != "" {
				return "verifyca", nil // An authority that was named must not go unused.
			}
			return names[0], nil
		}
	}
	return "", evtoutbox.BadSetting("URL", "asks for the TLS mode %.64q; set ssl-mode to DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY", asked)
}

func setTLS(cfg *mysql.Config, ours map[string]string) error {
	authority, certificate, key := cmp.Or(ours["sslca"], ours["sslrootcert"]), ours["sslcert"], ours["sslkey"]
	if key == "" && authority == "" {
		authority, certificate = certificate, "" // That is what Prisma means by sslcert.
	}
	mode, err := tlsMode(ours, authority != "")
	if err != nil || mode == "disabled" || mode == "preferred" && cfg.Net == "unix" {
		return err
	}
	config := &tls.Config{InsecureSkipVerify: mode != "verifyidentity"}
	config.ServerName, _, _ = net.SplitHostPort(cfg.Addr)
	if authority != "" {
		pem, err := os.ReadFile(authority)
		if config.RootCAs = x509.NewCertPool(); err != nil || !config.RootCAs.AppendCertsFromPEM(pem) {
			return evtoutbox.BadSetting("URL", "has an ssl-ca, %.255q, that is not a readable file of PEM certificates", authority)
		}
	}
	if certificate != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return evtoutbox.BadSetting("URL", "has an ssl-cert and ssl-key that cannot be used: %v", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if mode == "verifyca" {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, intermediate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(intermediate)
			}
			if _, err := state.PeerCertificates[0].Verify(options); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		}
	}
	cfg.TLS, cfg.AllowFallbackToPlaintext = config, mode == "preferred"
	return nil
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
