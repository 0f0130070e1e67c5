// Package connstring turns the connection strings that hosts and frameworks hand out into
// mysql:// URLs. It leaves their parameters to package mysql.
package connstring

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"
)

var (
	// After our own schemes come those of SQLAlchemy, Rails, Django and JDBC.
	scheme = regexp.MustCompile(`(?i)^((?:mysql|mariadb)(?:\+(?:pymysql|mysqldb|mysqlconnector|mariadbconnector|aiomysql|asyncmy|cymysql))?|mysql2|trilogy|mysqlgis|mysql-connector|jdbc:(?:mysql|mariadb))://`)

	anyScheme = regexp.MustCompile(`^[\w+.:-]+://`)

	// This is go-sql-driver's own form, in which a password is not encoded.
	dsn = regexp.MustCompile(`^(?:(.*)@)?(?:(tcp[46]?|unix)(?:\(([^()@]*)\))?)?/([^/?@]*)(?:\?(.*))?$`)

	noHost = regexp.MustCompile(`(?i)^([^/?]*@)?(/[^?]*\?(?:.*&)?(?:unix_?)?socket(?:path)?=.*)$`)

	// Both check the name in the certificate, unless they are told otherwise.
	pyMySQLAuthority = regexp.MustCompile(`[?&]ssl_ca=`)
	mariaDBUsesTLS   = regexp.MustCompile(`(?i)[?&]useSSL=true`)
	saysHowToVerify  = regexp.MustCompile(`(?i)[?&](ssl_check_hostname|ssl_verify_identity|ssl[-_]?mode|trustServerCertificate=true|disableSslHostnameVerification=true)`)
)

// Translate returns a URL whose scheme is mysql, mysql2 or mariadb, or nothing if the text is
// not for MySQL. To translate it again changes nothing.
func Translate(text string) string {
	found := scheme.FindStringSubmatch(text)
	if found == nil {
		if parts := dsn.FindStringSubmatch(text); parts != nil && parts[1]+parts[2] != "" && !anyScheme.MatchString(text) {
			return fromDSN(login(parts[1]), parts)
		}
		return ""
	}
	name, rest := strings.ToLower(found[1]), text[len(found[0]):]
	if parts := dsn.FindStringSubmatch(rest); parts != nil && parts[3] != "" { // As golang-migrate has it, with the login encoded.
		return fromDSN(parts[1], parts)
	}
	rest = noHost.ReplaceAllString(rest, "${1}localhost$2")
	if address, query, hasQuery := strings.Cut(rest, "?"); hasQuery && strings.HasPrefix(name, "jdbc:") {
		rest = address + "?" + strings.NewReplacer("#", "%23", ";", "%3B").Replace(query)
	}
	verifies := strings.HasSuffix(name, "+pymysql") && pyMySQLAuthority.MatchString(rest) || name == "jdbc:mariadb" && mariaDBUsesTLS.MatchString(rest)
	if verifies && !saysHowToVerify.MatchString(rest) {
		rest += "&ssl-mode=VERIFY_IDENTITY"
	}
	if name != "mariadb" && name != "mysql2" {
		name = "mysql"
	}
	return name + "://" + rest
}

func login(plain string) string {
	if user, password, hasPassword := strings.Cut(plain, ":"); hasPassword {
		return url.UserPassword(user, password).String()
	}
	return url.User(plain).String()
}

func fromDSN(login string, parts []string) string {
	network, host, database, query := parts[2], cmp.Or(parts[3], "127.0.0.1"), parts[4], parts[5]
	if network == "unix" {
		host, query = "localhost", strings.TrimSuffix("socket="+url.QueryEscape(cmp.Or(parts[3], "/tmp/mysql.sock"))+"&"+query, "&")
	} else if strings.HasPrefix(host, ":") {
		host = "127.0.0.1" + host
	}
	if login != "" {
		host = login + "@" + host
	}
	return strings.TrimSuffix("mysql://"+host+"/"+database+"?"+query, "?")
}
