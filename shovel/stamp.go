package shovel

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"time"

	"github.com/warren/warren/internal/config"
	"github.com/warren/warren/queue"
)

// properties are the values of dest-publish-properties.
type properties struct {
	ContentType     *string `json:"content_type"`
	ContentEncoding *string `json:"content_encoding"`
	DeliveryMode    *uint8  `json:"delivery_mode"`
	Priority        *uint8  `json:"priority"`
	CorrelationID   *string `json:"correlation_id"`
	ReplyTo         *string `json:"reply_to"`
	Expiration      *string `json:"expiration"`
	MessageID       *string `json:"message_id"`
	Timestamp       *int64  `json:"timestamp"`
	Type            *string `json:"type"`
	UserID          *string `json:"user_id"`
	AppID           *string `json:"app_id"`
}

func parseProperties(values map[string]any) (p properties, _ error) {
	text, err := json.Marshal(values)
	if err == nil {
		err = decode(text, &p)
	}
	if located, ok := errors.AsType[*config.Error](err); ok { // Its line is of no use.
		return p, fmt.Errorf("%s: %w", located.Path, located.Err)
	} else if err != nil {
		return p, err
	}
	if p.Expiration != nil && *p.Expiration != "" {
		if _, err := strconv.ParseUint(*p.Expiration, 10, 38); err != nil {
			return p, errors.New("expiration must be whole milliseconds")
		}
	}
	for name, v := range values {
		if s, _ := v.(string); len(s) > 255 {
			return p, fmt.Errorf("%s is over 255 bytes long", name)
		}
	}
	return p, nil
}

func set[T any](field, value *T) {
	if value != nil {
		*field = *value
	}
}

// A stamp makes the changes to a message that its definition asks for. The nil
// stamp makes none.
type stamp struct {
	properties properties
	timestamp  bool
	forward    queue.Table // the constant part of the x-shovelled entry, or nil
	track      *tracker
}

func newStamp(d Definition, track *tracker) *stamp {
	if len(d.DestPublishProperties) == 0 && !d.DestAddForwardHeaders && !d.DestAddTimestampHeader {
		return nil
	}
	s := &stamp{timestamp: d.DestAddTimestampHeader, track: track}
	s.properties, _ = parseProperties(d.DestPublishProperties)
	if !d.DestAddForwardHeaders {
		return s
	}
	status := track.snapshot()
	host, _ := os.Hostname()
	s.forward = queue.Table{
		"shovelled-by": "warren@" + cmp.Or(host, "localhost"), "shovel-type": status.Type, "shovel-name": status.Name, "shovel-vhost": status.VHost,
		"src-queue": d.SrcQueue, "src-exchange": d.SrcExchange, "src-super-stream": d.SrcSuperStream,
		"dest-queue": d.DestQueue, "dest-super-stream": d.DestSuperStream,
	}
	maps.DeleteFunc(s.forward, func(_ string, v any) bool { return v == "" })
	if d.SrcExchange != "" {
		s.forward["src-exchange-key"] = d.SrcExchangeKey
	}
	for key, v := range map[string]*string{"dest-exchange": d.DestExchange, "dest-exchange-key": d.DestExchangeKey} {
		if v != nil {
			s.forward[key] = *v
		}
	}
	return s
}

func (s *stamp) apply(m *queue.Message) {
	if s == nil {
		return
	}
	p := &s.properties
	set(&m.ContentType, p.ContentType)
	set(&m.ContentEncoding, p.ContentEncoding)
	set(&m.DeliveryMode, p.DeliveryMode)
	set(&m.Priority, p.Priority)
	set(&m.CorrelationID, p.CorrelationID)
	set(&m.ReplyTo, p.ReplyTo)
	set(&m.Expiration, p.Expiration)
	set(&m.MessageID, p.MessageID)
	set(&m.Type, p.Type)
	set(&m.UserID, p.UserID)
	set(&m.AppID, p.AppID)
	if p.Timestamp != nil {
		m.Timestamp = time.Unix(*p.Timestamp, 0)
	}
	m.Headers = s.headers(m.Headers)
}

// headers returns headers or annotations with the shovel's own added.
func (s *stamp) headers(original map[string]any) map[string]any {
	if s == nil || (s.forward == nil && !s.timestamp) {
		return original
	}
	out := make(map[string]any, len(original)+2)
	maps.Copy(out, original)
	if s.timestamp {
		out["x-shovelled-timestamp"] = time.Now().Unix()
	}
	if s.forward != nil {
		status, entry := s.track.snapshot(), map[string]any(maps.Clone(s.forward))
		entry["src-uri"], entry["dest-uri"] = status.SrcURI, status.DestURI
		earlier, _ := out["x-shovelled"].([]any)
		out["x-shovelled"] = append([]any{entry}, earlier...)
	}
	return out
}
