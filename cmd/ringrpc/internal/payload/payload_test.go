package payload

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// forms are messages and their JSON, each the other's exact conversion.
var forms = map[string]string{
	"\xc0": `null`, "\xc3": `true`, "\xff": `-1`, "\x90": `[]`, "\x80": `{}`,
	"\xcf\xff\xff\xff\xff\xff\xff\xff\xff": `18446744073709551615`,
	"\xd3\x80\x00\x00\x00\x00\x00\x00\x00": `-9223372036854775808`,
	"\xcb\x40\x00\x00\x00\x00\x00\x00\x00": `2.0`,
	"\xcb\xff\xf0\x00\x00\x00\x00\x00\x00": `{"$float":"-Inf"}`,
	"\x82\xa1b\x01\xa1a\x92\x02\xa3<é":     `{"b":1,"a":[2,"<é"]}`,
	"\xa6\x1b\u009b\u202e":                 `"\u001b\u009b\u202e"`,
	"\xc4\x02\x00\xff":                     `{"$bytes":"AP8="}`,
	"\xc4\x00":                             `{"$bytes":""}`,
	"\xd6\xff\x00\x00\x00\x01":             `{"$time":"1970-01-01T00:00:01Z"}`,
	"\xd4\x05\xff":                         `{"$ext":[5,"/w=="]}`,
	"\x81\x01\x02":                         `{"$map":[[1,2]]}`,
	"\x81\xa6$bytes\x02":                   `{"$map":[["$bytes",2]]}`,
	"\x82\xa1a\x01\xa1a\x02":               `{"$map":[["a",1],["a",2]]}`,
}

func TestConversions(t *testing.T) {
	for message, text := range forms {
		got, err := ToJSON([]byte(message))
		require.NoError(t, err, text)
		assert.Equal(t, text, string(got))
		back, err := FromJSON([]byte(text))
		require.NoError(t, err, text)
		assert.Equal(t, [][]byte{[]byte(message)}, back, text)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	for _, text := range []string{"\"é\"\r\n\r\n", "\ufeff\"é\"", "\xff\xfe\"\x00\xe9\x00\"\x00", "\xfe\xff\x00\"\x00\xe9\x00\""} {
		got, err := FromJSON([]byte(text))
		require.NoError(t, err)
		assert.Equal(t, [][]byte{[]byte("\xa2é")}, got)
	}
}

func TestBadJSON(t *testing.T) {
	for text, message := range map[string]string{
		"{}\n{}\n {\"a\": 1,}":      "line 3, column 10: invalid character '}'",
		"[1,\n":                     "line 2, column 1: the JSON ends",
		"{\n\"a\": \"\xe9\"}":       "line 2, column 7: byte 0xe9 is not UTF-8",
		"{\"a\": 1,\n\"a\": 2}":     `line 2, column 3: the key "a" comes twice`,
		"18446744073709551616":      "does not fit",
		"[NaN]":                     `write {"$float": "NaN"}`,
		"1e999":                     "does not fit",
		"007":                       "line 1, column 2",
		`"\ud83d"`:                  "half of a surrogate pair",
		`{"$bytes": "*"}`:           "takes a string in base64",
		`{"$time": "1/2/2030"}`:     "takes a time",
		`{"$float32": 1e60}`:        "fits in 32 bits",
		`{"$map": [[1]]}`:           "[key, value]",
		`{"$ext": [300, ""]}`:       "-128 to 127",
		strings.Repeat("[", 20_000): "depth",
	} {
		_, err := FromJSON([]byte(text))
		assert.ErrorContains(t, err, message, "%.40q", text)
	}
}

func TestCompare(t *testing.T) {
	same, _, _ := Compare(MessagePack, []byte("\x82\xa1a\x01\xa1b\x02"), []byte("\x82\xa1b\xcd\x00\x02\xa1a\x01"), 20)
	assert.True(t, same, "order and width do not count")
	same, _, _ = Compare("raw", []byte("\x01"), []byte("\xcc\x01"), 20)
	assert.False(t, same)

	long := strings.Repeat("x", 100)
	same, a, b := Compare("raw", []byte(long+"A"+long), []byte(long+"B"), 4)
	assert.Equal(t, []any{false, `..."xxAx"...`, `..."xxB"`}, []any{same, a, b})
}

func FuzzToJSON(f *testing.F) {
	for message := range forms {
		f.Add([]byte(message))
	}
	f.Add([]byte("\xdd\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, message []byte) {
		for _, r := range Show(MessagePack, message, 40) {
			require.True(t, strconv.IsPrint(r), "%q", r)
		}
		text, err := ToJSON(message)
		if err != nil {
			return
		}
		require.True(t, json.Valid(text), "%s", text)
		back, err := FromJSON(text)
		require.NoError(t, err)
		again, err := ToJSON(back[0])
		require.NoError(t, err)
		require.Equal(t, string(text), string(again))
	})
}

func FuzzFromJSON(f *testing.F) {
	for _, text := range forms {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		messages, _ := FromJSON(text)
		for _, m := range messages {
			if _, err := ToJSON(m); err != nil {
				require.ErrorContains(t, err, "deep")
			}
		}
	})
}
