package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"
)

// Merged is written as one object, with the members of all of these.
type Merged []any

// Marshal writes a request. Any [json.RawMessage] in it must be valid.
func Marshal(value any) ([]byte, error) {
	return appendValue(nil, reflect.ValueOf(value))
}

// Query writes the fields of a flat struct as the parameters of a URL.
func Query(object any) (url.Values, error) {
	query := url.Values{}
	for field := range Fields(reflect.ValueOf(object)) {
		if field.IsUnset {
			continue
		}
		spelled, err := appendValue(nil, field.Value)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", field.Name, err)
		}
		var text string
		if json.Unmarshal(spelled, &text) != nil {
			text = string(spelled)
		}
		query.Set(field.Name, text)
	}
	return query, nil
}

func appendValue(out []byte, value reflect.Value) ([]byte, error) {
	switch known := value.Interface().(type) {
	case nil:
		return append(out, "null"...), nil
	case json.RawMessage:
		return append(out, known...), nil
	case time.Duration:
		if known < 0 {
			return nil, fmt.Errorf("%v is negative", known)
		}
		return appendJSON(out, FormatDuration(known))
	case Merged:
		return appendMerged(out, known)
	case map[string]string:
		for _, text := range slices.AppendSeq(slices.Collect(maps.Keys(known)), maps.Values(known)) {
			if !utf8.ValidString(text) {
				return nil, errNotText
			}
		}
		return appendJSON(out, known)
	case []string:
		// Receipts come by the hundred, and are written in one go. An invalid item is left for appendArray to name.
		if known != nil && !slices.ContainsFunc(known, func(text string) bool { return !utf8.ValidString(text) }) {
			return appendJSON(out, known)
		}
	case json.Marshaler:
		return appendJSON(out, known)
	}
	switch kind := value.Kind(); {
	case (kind == reflect.Pointer || kind == reflect.Interface) && !value.IsNil():
		return appendValue(out, value.Elem())
	case kind == reflect.Struct:
		return appendObject(out, value)
	case kind == reflect.Slice:
		return appendArray(out, value)
	case kind == reflect.String && !utf8.ValidString(value.String()):
		return nil, errNotText
	}
	return appendJSON(out, value.Interface())
}

var errNotText = errors.New("it is not UTF-8; spell bytes in hex or base64")

func appendJSON(out []byte, value any) ([]byte, error) {
	spelled, err := json.Marshal(value)
	return append(out, spelled...), err
}

func appendObject(out []byte, object reflect.Value) (_ []byte, err error) {
	out = append(out, '{')
	for field := range Fields(object) {
		if field.IsUnset {
			continue
		}
		if out, err = appendValue(append(out, `"`+field.Name+`":`...), field.Value); err != nil {
			return nil, fmt.Errorf("%s: %w", field.Name, err)
		}
		out = append(out, ',')
	}
	return closeWith(out, '}'), nil
}

func appendArray(out []byte, array reflect.Value) (_ []byte, err error) {
	out = append(out, '[')
	for i := range array.Len() {
		if out, err = appendValue(out, array.Index(i)); err != nil {
			return nil, fmt.Errorf("item %d: %w", i, err)
		}
		out = append(out, ',')
	}
	return closeWith(out, ']'), nil
}

func appendMerged(out []byte, objects Merged) ([]byte, error) {
	out = append(out, '{')
	for _, object := range objects {
		spelled, err := Marshal(object)
		if err != nil {
			return nil, err
		}
		if members := spelled[1 : len(spelled)-1]; len(members) > 0 {
			out = append(append(out, members...), ',')
		}
	}
	return closeWith(out, '}'), nil
}

// closeWith puts a bracket in place of the comma that follows the last member, if there is one.
func closeWith(out []byte, bracket byte) []byte {
	if out[len(out)-1] == ',' {
		out = out[:len(out)-1]
	}
	return append(out, bracket)
}
