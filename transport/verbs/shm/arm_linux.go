package shm

// arming is this end's side of its alarm.
//
// The peer reads the alarm after every post, so storing to it costs a cache miss.
// A server that answers lone requests arms for each handler, between the request
// and the reply. For it Disarm leaves the alarm alone, the post of the reply then
// moves it past the next slot, and the next Arm finds it in place.
type arming struct {
	armed bool
	// stale is set while the alarm waits to be moved, and then ahead is.
	stale, ahead bool
	// at is receiver.consumed at the last Arm, and streak counts the Arms in a row
	// that came one slot after the one before.
	at     uint32
	streak int
}

const (
	streakToArmAhead = 32
	// needlessRing is taken off the streak when an alarm that was left standing has rung.
	needlessRing = 1024
)

func (q *queuePair) Arm() error {
	if q.me.rings.Load()-q.ringsRead >= maxUnreadRings && q.up && q.err == nil {
		q.readSocket()
	}
	alarm := q.me.alarm.Load()
	switch {
	case (q.stale || q.ahead) && alarm == 0:
		q.streak = -needlessRing
	case q.consumed == q.at+1:
		q.streak = min(q.streak+1, streakToArmAhead)
	case q.consumed != q.at:
		q.streak = min(q.streak, streakToArmAhead-2)
	}
	q.armed, q.stale, q.ahead, q.at = true, false, false, q.consumed
	if next := armed | uint64(q.consumed+1); alarm != next {
		q.me.alarm.Store(next)
	}
	if q.gone.Load() {
		q.kick()
	}
	return nil
}

func (q *queuePair) Disarm() {
	if !q.armed {
		return
	}
	q.armed = false
	if q.stale = q.streak == streakToArmAhead; !q.stale {
		q.me.alarm.Store(0)
	}
}

func (q *queuePair) moveAlarm() {
	q.stale, q.ahead = false, true
	q.me.alarm.Store(armed | uint64(q.consumed+2))
}

// wakeSelf uses up the arming, if it still stands, for work that arose at this end.
func (q *queuePair) wakeSelf() {
	if q.armed {
		q.armed = false
		if q.me.alarm.Swap(0) != 0 {
			q.kick()
		}
	}
}
