package adopt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/storekit"
)

// The variables value_1 and so on have the row's ID, topic, key and payload, and then what goes in headers.
// Only the producers' columns are named. A relay abandons a message with the header [storekit.RefusedHeader].
const storeSQL = `BEGIN
        DECLARE new_id, new_topic, new_key, new_headers, whole, label LONGBLOB;
        DECLARE fault TEXT CHARACTER SET utf8mb4;
        DECLARE place, part, parts INT DEFAULT 0;
        SET new_id = CONCAT({id prefix}, LEFT(value_1, 256)), new_topic = CONCAT({topic}), new_key = value_3;
        {compose}
        IF LENGTH(value_4) > 8388608 THEN
            SET fault = 'its payload is over 8388608 bytes';
        ELSEIF LENGTH(new_headers) > {header limit} THEN
            SET fault = 'its headers are over 32768 bytes';
        END IF;
        IF fault IS NULL AND new_id IS NOT NULL THEN
            BEGIN
                DECLARE EXIT HANDLER FOR 1062 SET {repeated};
                INSERT INTO {outbox} (id, topic, ordering_key, payload, headers) VALUES (new_id, new_topic, new_key, COALESCE(value_4, ''), new_headers);
            END;
        END IF;
        IF fault IS NULL AND new_id IS NULL THEN
            INSERT INTO {outbox} (topic, ordering_key, payload, headers) VALUES (new_topic, new_key, COALESCE(value_4, ''), new_headers);
        END IF;
        /* Of a refused row, the payload and each other long value are kept in parts, and the short values in headers. */
        WHILE fault IS NOT NULL AND place < {count} DO
            SET place = place + 1, whole = ELT(place, {values}), label = ELT(place, {labels}), part = 0;
            SET parts = GREATEST(place = 4, IF(LENGTH(whole) > 255, CEIL(LENGTH(whole) / 4194304), 0));
            WHILE part < parts DO
                SET part = part + 1;
                INSERT INTO {outbox} (topic, ordering_key, payload, headers)
                VALUES (IF({topic fits}, new_topic, 'adopt.refused'), IF({key fits}, new_key, NULL), COALESCE(SUBSTRING(whole, (part - 1) * 4194304 + 1, 4194304), ''),
                    JSON_OBJECT({refused}, CONCAT({preface}, fault, '; this is part ', part, ' of ', parts, ' of its column ', CONVERT(label USING utf8mb4)){short values}));
            END WHILE;
        END WHILE;
    END;`

const composeHandMadeSQL = `SET new_headers = NULLIF(value_5, ''), fault = CASE
            WHEN new_id IS NOT NULL AND NOT {id fits} THEN 'its ID {rule}'
            WHEN new_topic IS NULL THEN 'its topic is NULL'
            WHEN NOT {topic fits} THEN 'its topic {rule}'
            WHEN LENGTH(new_key) > 0 AND NOT {key fits} THEN 'its key {rule}'
            WHEN value_4 IS NULL THEN 'its payload is NULL'
        END;`

const composeRawSQL = `SET new_id = IF({id fits}, new_id, NULL),
            new_topic = IF({topic fits}, new_topic, {unroutable}),
            new_key = IF({key is kept}, new_key, CONCAT('sha256-', SHA2(new_key, 256))),
            new_headers = CONCAT({settings}, IF(value_4 IS NULL, '-', '+'){columns}, '"}');`

// fits returns the condition that a variable is a valid ID, topic or key. Printable ASCII skips
// the regular expression, which MySQL compiles for each row. It is recognised by its length,
// since every other byte but 7f grows when quoted as JSON.
func fits(variable string) string {
	const isASCII = "LENGTH(JSON_QUOTE(CONVERT(CONVERT(%[1]s USING latin1) USING utf8mb4))) = LENGTH(TRIM(%[1]s)) + 2 AND LOCATE(x'7f', %[1]s) = 0"
	return fmt.Sprintf("IF(LENGTH(%[1]s) BETWEEN 1 AND 255, IF("+isASCII+", TRUE, LOWER(HEX(%[1]s)) REGEXP %[2]s), FALSE)", variable, literal(driverkit.FitsInHex))
}

func base64(bytes string) string {
	return "REPLACE(TO_BASE64(" + bytes + "), CHAR(10 USING ascii), '')"
}

// read is the expression for a value's bytes, once it is assigned to a LONGBLOB.
func read(row string, v driverkit.Value) string {
	column := row + "." + quote(v.Name)
	switch {
	case v.Name == "":
		return "NULL"
	case v.Form == driverkit.AsName && v.Type == "binary(16)":
		return "LOWER(INSERT(INSERT(INSERT(INSERT(HEX(" + column + "), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-'))"
	case v.Form == driverkit.AsBytes && v.Type == "bit(1)": // A variable could take it as a number.
		return "ELT(" + column + " + 1, x'00', x'01')"
	case v.Kind == driverkit.BinaryColumn:
		return column
	case strings.HasPrefix(v.Type, "timestamp"): // It would print in the writer's time zone.
		micros := "CAST(NULLIF(UNIX_TIMESTAMP(" + column + "), 0) * 1000000 AS SIGNED)"
		if v.Form == driverkit.AsMicros {
			return micros
		}
		return "LEFT(TIMESTAMP '1970-01-01 00:00:00.000000' + INTERVAL " + micros + " MICROSECOND, LENGTH(" + column + "))"
	case v.Form == driverkit.AsMicros:
		return "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', " + column + ")"
	}
	return "CONVERT(" + column + " USING utf8mb4)"
}

// values returns what the variables hold, and their names.
func (f *forwarding) values() (values []driverkit.Value, variables []string) {
	if values = []driverkit.Value{f.ID, f.Topic, f.Key, f.Payload}; f.Raw != nil {
		values = append(values, f.Raw.Values...)
	} else {
		values = append(values, f.HandMade.Headers)
	}
	for i := range values {
		variables = append(variables, fmt.Sprint("value_", i+1))
	}
	return values, variables
}

func (f *forwarding) storeSQL() string {
	values, variables := f.values()
	var short, columns string
	var kept, seen []string
	for i, value := range values {
		switch variable := variables[i]; {
		case i != 3 && (value.Name == "" || value.Name == f.Payload.Name || slices.Contains(seen, value.Name)):
			kept = append(kept, "NULL")
		case i != 3:
			short += fmt.Sprintf(",\n                        %s, COALESCE(IF(%s, CONVERT(%s USING utf8mb4), CONCAT('base64:', %s)), 'NULL')",
				literal("Column-"+value.Name), fits(variable), variable, base64("LEFT("+variable+", 255)"))
			fallthrough
		default:
			kept, seen = append(kept, variable), append(seen, value.Name)
		}
		if i >= 4 {
			columns += ",\n                ',', COALESCE(" + base64("LEFT("+variables[i]+", 32768)") + ", '-')"
		}
	}
	topic := bytes(f.TopicPrefix) + ", LEFT(value_2, 256), " + bytes(f.TopicSuffix)
	if f.Topic.Name == "" {
		topic = bytes(f.TopicPrefix + f.TopicSuffix)
	}
	pairs := []string{
		"{outbox}", f.outbox, "{id prefix}", bytes(f.IDPrefix), "{topic}", topic, "{id fits}", fits("new_id"), "{topic fits}", fits("new_topic"), "{key fits}", fits("new_key"),
		"{count}", fmt.Sprint(len(values)), "{values}", strings.Join(kept, ", "), "{short values}", short, "{refused}", literal(storekit.RefusedHeader),
		"{labels}", joined(values, ", ", func(v driverkit.Value) string { return literal(v.Name) }),
		"{preface}", literal("a row of " + f.source + " could not be forwarded: "),
		"{rule}", "must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end",
	}
	compose := composeHandMadeSQL
	if f.Raw == nil {
		// This is the column's limit. The relay checks the smaller limit on a message's
		// headers.
		pairs = append(pairs, "{header limit}", "262144", "{repeated}", "fault = 'its ID is that of another message in the outbox'")
	} else {
		isKept := fits("new_key")
		if compose = composeRawSQL; f.Key.Form == driverkit.AsBytes {
			isKept = "FALSE"
		}
		const punctuation = len(`{"":"","":""}`)
		pairs = append(pairs, "{header limit}", fmt.Sprint(32768+punctuation), "{repeated}", "new_id = NULL", "{unroutable}", bytes(f.Raw.Unroutable), "{key is kept}", isKept,
			"{settings}", literal(fmt.Sprintf(`{%q:%q,%q:"`, f.Raw.SettingsHeader, f.Raw.Settings, f.Raw.ColumnsHeader)), "{columns}", columns)
	}
	return strings.NewReplacer(pairs...).Replace(strings.Replace(storeSQL, "{compose}", compose, 1))
}
