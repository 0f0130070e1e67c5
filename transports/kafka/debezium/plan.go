package debezium

import (
	"regexp"
	"slices"

	"github.com/evtoutbox/outbox/transports/kafka/internal/router"
)

// A planner fits a connector to its table.
type planner struct {
	*Connector
	reader
	table []Column

	// used, fields and result.Columns have the same indexes, with the payload first.
	used   []Column
	fields []Field
	result router.Settings
}

// Plan returns what a trigger must write for a table that the connector captures, given all its
// columns. If a relay could not make the same records, the error has a line for each key or
// column at fault.
func (c *Connector) Plan(schema, table string, columns []Column) (Plan, error) {
	p := &planner{Connector: c, table: columns, result: c.settings,
		reader: reader{values: c.late, read: map[string]bool{}, faults: map[string]string{}}}
	p.pickColumns()
	if err := p.err(); err != nil {
		return Plan{}, err
	}
	p.checkKinds()
	p.pickConverters()
	if p.result.Enveloped && p.result.ValueConverter == router.WithSchemas {
		p.nameEnvelope(schema, table)
	}
	if err := p.err(); err != nil {
		return Plan{}, err
	}

	s := &p.result
	plan := Plan{Settings: s.Encode(), Payload: p.fields[0], Fields: p.fields[1:], Key: p.fields[s.Key], Route: p.fields[s.Route].Name}
	// A number is unique only within its table, and consumers de-duplicate by the ID alone.
	if s.Columns[s.ID].Kind.IsString() && p.fields[s.ID].Form == Text {
		plan.ID = p.fields[s.ID].Name
	}
	switch texts := c.replacement.texts; {
	case s.Regex == "" && len(texts) == 1:
		plan.TopicPrefix, plan.Route = texts[0], ""
	case s.Regex == "" && len(texts) == 2:
		plan.TopicPrefix, plan.TopicSuffix = texts[0], texts[1]
	}
	return plan, nil
}

func (p *planner) refuseColumn(column Column, format string, args ...any) {
	p.refuse(column.Name, "is a column that "+format, args...)
}

func (p *planner) find(name string) int {
	return slices.IndexFunc(p.table, func(c Column) bool { return c.Name == name })
}

// use returns a column's index in the settings.
func (p *planner) use(option, name string) int {
	if len(p.used) > 0 { // Skip the payload, which is stored separately and cannot be reused.
		if at := slices.IndexFunc(p.used[1:], func(c Column) bool { return c.Name == name }); at >= 0 {
			return at + 1
		}
	}
	at := p.find(name)
	if at < 0 {
		p.refuse(p.options+option, "names the column %.100q, which the table lacks; letter case counts", name)
		return 0
	}
	column := p.table[at]
	described, form := p.describe(column)
	if column.Nullable {
		described.Default = p.defaultOf(column, described.Kind, form)
	}
	p.used, p.fields = append(p.used, column), append(p.fields, Field{Name: name, Form: form})
	p.result.Columns = append(p.result.Columns, described)
	return len(p.used) - 1
}

func (p *planner) pickColumns() {
	s := &p.result
	use := func(option string) int { return p.use(option, p.columns[option]) }
	use(optionPayload)
	s.ID, s.Key, s.Route = use(optionID), use(optionKey), use(optionRoute)
	if p.columns[optionTimestamp] != "" {
		s.Timestamp = use(optionTimestamp)
	}
	if p.find(p.columns[optionTrace]) >= 0 {
		s.Trace = use(optionTrace)
	}
	inEnvelope := map[string]bool{"payload": true}
	for _, placed := range p.placements {
		switch missing := p.find(placed.column) < 0; {
		case missing && p.ignoreMissing && placed.place != "envelope":
		case placed.place == "header":
			s.Headers = append(s.Headers, router.Placement{Column: p.use(optionPlacement, placed.column), Name: placed.alias})
		case placed.place == "partition":
			s.Partition = p.use(optionPlacement, placed.column)
		case missing && p.ignoreMissing:
			s.Enveloped = true
		case inEnvelope[placed.alias]:
			p.refuse(p.options+optionPlacement, "puts %.100q in the envelope twice", placed.alias)
		default:
			s.Enveloped, inEnvelope[placed.alias] = true, true
			s.Envelope = append(s.Envelope, router.Placement{Column: p.use(optionPlacement, placed.column), Name: placed.alias})
		}
	}
	if p.columns[optionVersion] != "" && s.Enveloped {
		s.Version = use(optionVersion)
	}
}

// checkKinds refuses what Debezium would fail on at the first row.
func (p *planner) checkKinds() {
	s := &p.result
	need := func(option string, at int, what string, kinds ...router.Kind) {
		if at > 0 && !slices.Contains(kinds, s.Columns[at].Kind) {
			p.refuse(p.options+option, "names the column %.100q, of the type %.100q; it must be %s", p.used[at].Name, p.used[at].Type, what)
		}
	}
	need(optionRoute, s.Route, "text", router.String, router.Enum, router.UUID)
	need(optionTrace, s.Trace, "text", router.String, router.JSON, router.MySQLJSON)
	need(optionTimestamp, s.Timestamp, "a timestamp with no time zone", router.Millis, router.Micros)
	need(optionPlacement, s.Partition, "a 32-bit integer", router.Int32)
	need(optionVersion, s.Version, "a 32-bit integer", router.Int32)
	if s.Version > 0 && s.Expand {
		p.refuse(p.options+optionVersion, "cannot be matched with JSON expansion, since Debezium keeps the first payload's schema for each version")
	}
}

func (p *planner) pickConverters() {
	s := &p.result
	isBytes := func(at int) bool { return s.Columns[at].Kind == router.Bytes }
	s.KeyConverter = p.pick(p.key, []int{s.Key}, false)

	inHeaders := []int{s.ID}
	for _, placed := range s.Headers {
		inHeaders = append(inHeaders, placed.Column)
	}
	s.HeaderConverter = p.pick(p.header, inHeaders, s.Plugin != "" || s.Trace > 0)

	inValue, value := []int{0}, p.value
	for _, placed := range s.Envelope {
		inValue = append(inValue, placed.Column)
	}
	if s.Enveloped && slices.ContainsFunc(inValue, isBytes) { // The envelope itself is not bytes.
		if value.forBytes = value.forOthers; value.forOthers != nil && *value.forOthers == router.Plain {
			value.forBytes = nil
		}
	}
	s.ValueConverter = p.pick(value, inValue, s.Enveloped)
}

// pick returns how the converter treats the columns, and adds to them what their schemas show.
func (p *planner) pick(c converter, columns []int, andOthers bool) (picked router.Converter) {
	if andOthers && c.forOthers == nil {
		p.refuse(c.key, "takes only bytes, and would be given more")
	}
	for _, at := range columns {
		column, described, chosen := p.used[at], &p.result.Columns[at], c.forOthers
		if described.Kind == router.Bytes {
			chosen = c.forBytes
		}
		if chosen == nil {
			p.refuse(c.key, "cannot carry the column %.100q, of the type %.100q", column.Name, column.Type)
			continue
		}
		if picked = *chosen; picked == router.WithSchemas {
			described.Default = p.defaultOf(column, described.Kind, p.fields[at].Form)
			if described.Kind == router.Enum {
				p.refuseColumn(column, "is an enum, whose schema cannot be matched; %s has schemas enabled", c.key)
			}
		}
	}
	return picked
}

var notInTopic = regexp.MustCompile(`[^A-Za-z0-9._-]`)

func (p *planner) nameEnvelope(schema, table string) {
	p.choice("schema.name.adjustment.mode", "none")
	p.choice("topic.delimiter", ".")
	p.choice("topic.naming.strategy", "io.debezium.schema.schematopicnamingstrategy", "io.debezium.schema.defaulttopicnamingstrategy")
	prefix := p.text("topic.prefix", "")
	if prefix == "" {
		p.refuse("topic.prefix", "is missing, and the envelope's schema is named after it")
	}
	p.result.SchemaPrefix = notInTopic.ReplaceAllString(prefix+"."+schema+"."+table+".", "_")
}
