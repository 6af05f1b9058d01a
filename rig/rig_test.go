// Package rig_test checks the rig itself.
package rig_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/ringrpc/ringrpc/internal/testnet"
)

func TestTwoGuests(t *testing.T) {
	testnet.NeedRig(t)
	if testnet.OnPeer() {
		l, err := net.Listen("tcp", ":0")
		require.NoError(t, err)
		defer l.Close()
		fmt.Println("port", l.Addr().(*net.TCPAddr).Port)
		line, err := bufio.NewReader(os.Stdin).ReadString('\n')
		require.NoError(t, err)
		fmt.Print("heard ", line)
		_, err = io.Copy(io.Discard, os.Stdin)
		require.NoError(t, err)
		return
	}
	peer := testnet.ForkToPeer(t)
	port := peer.Expect("port")
	dial := func(l testnet.Link, limit time.Duration) error {
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(l.Peer, port), limit)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	require.Contains(t, testnet.PeerShell(t, "rdma link"), "rxe1/1 state ACTIVE")
	require.NoError(t, dial(testnet.Fabric, time.Minute))

	restore := testnet.Fabric.Netem(t, "loss 100%")
	require.Error(t, dial(testnet.Fabric, 300*time.Millisecond))
	require.NoError(t, dial(testnet.Plain, time.Minute))
	peer.Println("hello")
	require.Equal(t, "hello", peer.Expect("heard"))
	restore()
	require.NoError(t, dial(testnet.Fabric, time.Minute))

	peer.CloseStdin()
	_, err := peer.Wait()
	require.NoError(t, err)
	_, err = testnet.StartOnPeer(t, nil, "false").Wait()
	require.EqualError(t, err, "exit status 1")
}
