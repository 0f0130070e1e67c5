package adopt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/storekit"
)

// forwarding writes the SQL of one adoption.
type forwarding struct {
	tableInfo
	driverkit.Adoption
}

// fill replaces a template's placeholders in one pass, so a value may hold any text.
func (s tableInfo) fill(template string, pairs ...string) string {
	return strings.NewReplacer(append(pairs,
		"{outbox}", s.sibling(""), "{source}", s.source, "{source text}", literal(s.source), "{function}", quote(s.schema, s.function), "{owner}", s.owner,
	)...).Replace(template)
}

// The function fixes every setting that changes how a value is printed.
const storeSQL = `-- Stores one row as a message, or else as abandoned.
CREATE OR REPLACE FUNCTION {function}(event record) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres'
SET extra_float_digits = 1 SET bytea_output = 'hex' AS $body$
#variable_conflict use_variable
DECLARE
    -- The outbox keeps text as its UTF-8 bytes, whatever the database's encoding.
    stored CONSTANT name := CASE WHEN starts_with(getdatabaseencoding(), 'EUC') THEN 'UTF8' ELSE getdatabaseencoding() END;
    utf8 CONSTANT name := CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END;
    usual CONSTANT bytea := '0123456789abcdefghijklmnopqrstuvwxyz-._:/@#|+=ABCDEFGHIJKLMNOPQRSTUVWXYZ';
    fits CONSTANT text := {fits};
    {declarations}
    turned_binary boolean;
    headers jsonb;
    fault text;
BEGIN
    BEGIN
        BEGIN
            SELECT {reads}
            INTO {variables};
        EXCEPTION WHEN datatype_mismatch THEN
            -- A column has changed its type since this session made its plan.
            EXECUTE {reads text}
            INTO {variables} USING event, utf8;
        END;
        id := {id};
        topic := {topic};
        {compose}
        IF turned_binary THEN
            fault := 'a column has become bytea; run evtoutbox adopt again';
        END IF;
        IF fault IS NULL AND id IS NOT NULL THEN
            BEGIN
                INSERT INTO {outbox} (id, topic, ordering_key, payload, headers, state)
                VALUES (convert_from(id, stored), convert_from(topic, stored), convert_from(key, stored), payload, headers, {state});
                RETURN;
            EXCEPTION WHEN unique_violation THEN
                {repeated}
            END;
        END IF;
        IF fault IS NULL THEN
            INSERT INTO {outbox} (topic, ordering_key, payload, headers, state)
            VALUES (convert_from(topic, stored), convert_from(key, stored), payload, headers, {state});
            RETURN;
        END IF;
    -- Any other error is not the row's fault, and its writer must try again.
    EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded OR syntax_error_or_access_rule_violation THEN
        fault := left(SQLERRM, 500);
    END;
    fault := 'a row of ' || {source text} || ' could not be forwarded, and is the payload as JSON: ' || fault;
    INSERT INTO {outbox} (topic, ordering_key, payload, headers, state, reason, last_error)
    VALUES (CASE WHEN {topic fits} THEN convert_from(topic, stored) ELSE 'adopt.refused' END,
            CASE WHEN {key fits} THEN convert_from(key, stored) END,
            convert_to(row_to_json(event)::text, stored), jsonb_build_object({refused}, fault), 'abandoned', 'invalid', fault);
END
$body$;
`

const composeHandMadeSQL = `fault := CASE
            WHEN id IS NOT NULL AND NOT {id fits} THEN 'its ID ' || {rule}
            WHEN topic IS NULL THEN 'its topic is NULL'
            WHEN NOT {topic fits} THEN 'its topic ' || {rule}
            WHEN key <> '' AND NOT {key fits} THEN 'its key ' || {rule}
            WHEN payload IS NULL THEN 'its payload is NULL'
        END;
        headers := convert_from(nullif(value_1, ''), stored)::jsonb;`

const composeRawSQL = `id := CASE WHEN {id fits} THEN id END;
        topic := CASE WHEN {topic fits} THEN topic ELSE convert_to({unroutable}, utf8) END;
        key := CASE WHEN {key is kept} THEN key ELSE convert_to('sha256-' || encode(sha256(key), 'hex'), utf8) END;
        headers := jsonb_build_object({settings}, {columns});
        payload := coalesce(payload, '');
        fault := CASE
            WHEN octet_length(headers ->> {columns header}) > 32768 - {header bytes} THEN 'its headers are over 32768 bytes'
            WHEN octet_length(payload) + octet_length(headers ->> {columns header}) + {header bytes}
                + octet_length(topic) + coalesce(octet_length(id), 36) + coalesce(octet_length(key), 0) > 8388608 THEN 'it is over 8388608 bytes'
        END;`

// fits returns the condition that a variable is a valid ID, topic or key. Common characters
// skip the regular expression, which would cost more than the insert.
func fits(variable string) string {
	return fmt.Sprintf("(CASE WHEN octet_length(%s) BETWEEN 1 AND 255 THEN btrim(%[1]s, usual) = '' OR encode(%[1]s, 'hex') ~ fits ELSE false END)", variable)
}

// read returns the expression for a value's bytes. utf8 is an expression for the name of their
// encoding.
func read(v driverkit.Value, utf8 string) string {
	column := "event." + quote("", v.Name)
	switch {
	case v.Name == "":
		return "NULL::bytea"
	case v.Form == driverkit.AsBytes || v.Form == driverkit.AsName && v.Kind == driverkit.BinaryColumn:
		return column + " || ''::bytea" // An error, if it has stopped being binary.
	case v.Form == driverkit.AsMicros:
		return fmt.Sprintf("convert_to(CASE WHEN isfinite(%s) THEN round(extract(epoch FROM %[1]s) * 1000000)::text ELSE %[1]s::text END, %s)", column, utf8)
	case v.Form == driverkit.AsName:
		return fmt.Sprintf("convert_to(%s::text, %s)", column, utf8)
	}
	return fmt.Sprintf("CASE WHEN num_nulls(%s) = 0 THEN convert_to(concat(%[1]s), %s) END", column, utf8)
}

// around joins a variable's bytes with constant text.
func around(prefix, variable, suffix string) string {
	parts := []string{variable}
	if prefix != "" {
		parts = slices.Insert(parts, 0, "convert_to("+literal(prefix)+", utf8)")
	}
	if suffix != "" {
		parts = append(parts, "convert_to("+literal(suffix)+", utf8)")
	}
	return strings.Join(parts, " || ")
}

func (f forwarding) storeSQL() string {
	values, variables := []driverkit.Value{f.ID, f.Topic, f.Key, f.Payload}, []string{"id", "topic", "key", "payload"}
	pairs := []string{
		"{fits}", literal(driverkit.FitsInHex), "{id fits}", fits("id"), "{topic fits}", fits("topic"), "{key fits}", fits("key"), "{refused}", literal(storekit.RefusedHeader),
		"{rule}", "'must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end'",
	}
	compose, repeated, state := composeHandMadeSQL, "fault := 'its ID is that of another message in the outbox';", "'new'"
	if f.Raw != nil {
		// A row inserted as ready skips the outbox's validation, which this function has
		// already done.
		compose, repeated, state, values = composeRawSQL, "NULL;", "'ready'", append(values, f.Raw.Values...)
	} else {
		values = append(values, f.HandMade.Headers)
	}
	columns, types := "CASE WHEN payload IS NULL THEN '-' ELSE '+' END", ""
	for i, value := range values {
		if i >= 4 {
			variables = append(variables, fmt.Sprint("value_", i-3))
			columns += fmt.Sprintf("\n            || ',' || coalesce(replace(encode(%s, 'base64'), chr(10), ''), '-')", variables[i])
		}
		if value.Name != "" && value.Kind != driverkit.BinaryColumn {
			types += " OR pg_typeof(event." + quote("", value.Name) + ") = 'bytea'::regtype"
		}
	}
	if f.Raw != nil {
		kept := fits("key")
		if f.Key.Form == driverkit.AsBytes {
			kept = "false"
		}
		pairs = append(pairs, "{unroutable}", literal(f.Raw.Unroutable), "{key is kept}", kept,
			"{columns header}", literal(f.Raw.ColumnsHeader), "{header bytes}", fmt.Sprint(len(f.Raw.SettingsHeader+f.Raw.Settings+f.Raw.ColumnsHeader)),
			"{settings}", literal(f.Raw.SettingsHeader)+", "+literal(f.Raw.Settings), "{columns}", literal(f.Raw.ColumnsHeader)+", "+columns)
	}
	reads := func(utf8 string) string {
		const between = ",\n                "
		return joined(values, between, func(v driverkit.Value) string { return read(v, utf8) }) + between + cmp.Or(strings.TrimPrefix(types, " OR "), "false")
	}
	topic := "topic"
	if f.Topic.Name == "" {
		topic = "''::bytea"
	}
	return f.fill(strings.Replace(storeSQL, "{compose}", compose, 1), append(pairs,
		"{declarations}", strings.Join(variables, " bytea; ")+" bytea;", "{variables}", strings.Join(variables, ", ")+", turned_binary",
		"{reads}", reads("utf8"), "{reads text}", literal("SELECT "+reads("$2")+" FROM (SELECT ($1).*) AS event"),
		"{id}", around(f.IDPrefix, "id", ""), "{topic}", around(f.TopicPrefix, topic, f.TopicSuffix), "{repeated}", repeated, "{state}", state,
	)...)
}
