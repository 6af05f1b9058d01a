package codec

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRaw(t *testing.T) {
	buf, err := Raw.Append([]byte("a"), []byte("b"))
	require.NoError(t, err)
	buf, err = Raw.Append(buf, new([]byte("c")))
	require.NoError(t, err)

	got := []byte("earlier")
	require.NoError(t, Raw.Unmarshal(buf, &got))
	clear(buf)
	require.Equal(t, "abc", string(got))

	_, err = Raw.Append(nil, "text")
	require.ErrorContains(t, err, "cannot encode string")
	require.Error(t, Raw.Unmarshal(buf, got))
	require.Error(t, Raw.Unmarshal(buf, (*[]byte)(nil)))
}
