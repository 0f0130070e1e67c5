//go:build unix

package debezium

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
)

// A row has the columns that differ from those of a usual one. In a string, "@" stands for
// a word that keeps one configuration's topics apart from the others'.
type row map[string]any

func rowsWith(column string, values ...any) (rows []row) {
	for _, value := range values {
		rows = append(rows, row{column: value})
	}
	return rows
}

const awkwardText = "a\"b\\c/d\t\n\r\b\f\x01\x1f\x7f\u0085\u2028<&>é世😀"

var (
	awkwardKeys = append(rowsWith("aggregateid", nil, "", " ", " padded ", awkwardText, strings.Repeat("é", 200), "null", "42", "42", "-", "sha256-0"),
		row{"aggregatetype": "@Other.Kind-2_x", "aggregateid": "42"})

	awkwardTypes = rowsWith("type", nil, "", " padded ", awkwardText, "a,b", "123", "true", strings.Repeat("long", 60))

	// documents are valid JSON, which every type of column takes.
	documents = rowsWith("payload", nil, `{}`, `[]`, `null`, `"text"`, `""`, `42`, `true`, `[1,2]`, `[{"a":1}]`,
		`{"z":1, "a" : {"y":[1,2,3],"b":null},"long name":"x"}`, `{"":0}`, `{"":null," ":{"a":{"b":1}}}`,
		`{"a":1,"b":2,"a":"again"}`,
		`{"text":"a\"b\\c\/d\t\n\r\b\f\u0001\u001f\u007f\u0085\u2028<&>é世😀\ud83d\ude00","ké😀y\n":1}`,
		`{"ints":[0,-0,2147483647,-2147483648],"long":2147483648,"least":-9223372036854775808}`,
		`{"a":1.0,"b":1.5,"c":100.25,"d":1e3,"e":1.5E-7,"f":12345678.9,"g":0.001,"h":0.0001,"i":-0.0,"j":1e21,"k":0.1,"l":10000000.0,"m":19.90}`,
		`{"big":9223372036854775808}`, `{"huge":123456789012345678901234567890}`,
		`{"nothing":null,"none":[],"empty":{},"deep":{"nothing":null,"none":[]}}`,
		`{"mixed":[1,"a"]}`, `{"numbers":[1,2.5]}`, `{"sizes":[1,3000000000]}`, `{"nulls":[null]}`, `{"some":[null,"a",null]}`,
		`{"grid":[[1,2],[3],[]]}`, `{"grid":[[],[1]]}`, `{"grid":[[1],["a"]]}`, `{"grid":[[{"a":{"b":1}}]]}`,
		`{"lines":[{"sku":"a","n":1},{"sku":"b","n":2},null]}`, `{"lines":[{"a":1},{"a":1,"b":true}]}`,
		`{"lines":[{"a":1},{"a":1,"b":true},null]}`, `{"lines":[{},{"a":1}]}`,
		`{"lines":[{"a":null},{"a":"x"}]}`, `{"lines":[{"a":[]},{"a":["x"]}]}`, `{"lines":[{"price":10},{"price":10.5}]}`,
		`{"filler":"`+strings.Repeat("0123456789", 30_000)+`"}`)

	// texts are for a payload column that takes anything.
	texts = rowsWith("payload", "", " ", " \t\r\n", "\u00a0", awkwardText, ` {"space":"first"}`, `{"cut":`, `{"a":1} trailing`, `{'a':1}`, `{"a":01}`,
		`{"half":"\ud83d","other":"x\ude00y"}`, `{"nul":"\u0000"}`, `{"a":1e999,"b":4.9e-324}`, "{\"raw\":\"a\tb\"}",
		strings.Repeat(`{"a":`, 40)+"1"+strings.Repeat("}", 40))

	blobs = rowsWith("payload", nil, []byte{}, []byte(" "), []byte{0, 0xff, 0xfe, '\\', 'x', '\n'}, []byte(`{"a":1}`), []byte(strings.Repeat("\xfb\xff", 50_000)))

	times = []any{nil, "2020-02-29 23:59:58.123456", "2020-01-01 00:00:00", "2020-01-01 00:00:00.1", "2001-09-09 01:46:40.000999", "1970-01-02 00:00:00"}
)

// randomDocuments have arrays whose objects are alike, since Debezium orders the fields of others by chance.
func randomDocuments(count int) (rows []row) {
	random := rand.New(rand.NewPCG(1, 2))
	var value func(depth int) string
	object := func(depth int) string {
		var members []string
		for range random.IntN(5) {
			members = append(members, fmt.Sprintf(`"%c":%s`, 'a'+random.IntN(26), value(depth+1)))
		}
		return "{" + strings.Join(members, ",") + "}"
	}
	value = func(depth int) string {
		switch random.IntN(9 - 2*min(depth/3, 1)) {
		case 0:
			return []string{"null", "true", "false"}[random.IntN(3)]
		case 1:
			return strconv.FormatInt(random.Int64()>>random.IntN(63)*int64(1-2*random.IntN(2)), 10)
		case 2:
			return fmt.Sprintf("%d.%02d", random.IntN(100_000), random.IntN(100))
		case 3: // Before Java 19, some doubles above this range get a digit too many.
			return strconv.FormatFloat(random.NormFloat64()*math.Pow10(random.IntN(24)-12), 'e', -1, 64)
		case 4, 5, 6:
			return fmt.Sprintf(`"\u%04x%c"`, 1+random.IntN(200), []rune("aé世😀")[random.IntN(4)])
		case 7:
			item := value(depth + 1)
			return "[" + strings.TrimSuffix(strings.Repeat(item+",", random.IntN(3)), ",") + "]"
		}
		return object(depth)
	}
	for range count {
		rows = append(rows, row{"payload": object(0)})
	}
	return rows
}
