package pinned

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRingsShrinkUnderTheLimit(t *testing.T) {
	const wish = 1 << 20
	assert.Equal(t, wish, fit(wish, 64<<20))
	assert.Equal(t, 128<<10, fit(wish, 8<<20))
	assert.Equal(t, LeastRing, fit(wish, -1))

	conns := 0
	for room := int64(8 << 20); ; conns++ {
		if room -= 2*int64(fit(wish, room)) + 4096; room < 0 {
			break
		}
	}
	assert.Greater(t, conns, 80)
}
