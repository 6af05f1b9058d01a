package dropin

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	netrpc "net/rpc"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/ringrpc/ringrpc/internal/testnet"
	"github.com/ringrpc/ringrpc/transport"
)

// certifiedName is in httptest's certificate, as the rig's addresses are not. It is
// never looked up.
const certifiedName = "example.com"

// httpServer returns a server that differs from the usual in its listener.
func httpServer(t *testing.T, n testnet.Network, h http.Handler) *httptest.Server {
	s := &httptest.Server{Listener: listen(t, n, transport.Config{}), Config: &http.Server{Handler: h}}
	t.Cleanup(s.Close)
	return s
}

// httpClient returns a started server's client, with its dialler replaced.
func httpClient(s *httptest.Server, n testnet.Network) *http.Client {
	client := s.Client()
	if config := client.Transport.(*http.Transport).TLSClientConfig; config != nil {
		config.ServerName = certifiedName
	}
	client.Transport.(*http.Transport).DialContext = (&transport.Dialer{Config: transport.Config{Networks: []string{n.Network}}}).DialContext
	return client
}

func fetch(ctx context.Context, client *http.Client, method, url string, body []byte) (*http.Response, []byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	got, err := io.ReadAll(resp.Body)
	return resp, got, err
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // the client compares
	w.Header().Set("Peer", r.RemoteAddr)
	w.Header().Set("Local", fmt.Sprintf("%T", r.Context().Value(http.LocalAddrContextKey)))
	_, _ = w.Write(body)
}

func TestHTTP(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		for _, kind := range []struct {
			name, proto string
			secure      bool
		}{{"http1", "HTTP/1.1", false}, {"https", "HTTP/1.1", true}, {"h2", "HTTP/2.0", true}, {"h2c", "HTTP/2.0", false}} {
			t.Run(kind.name, func(t *testing.T) {
				s := httpServer(t, n, http.HandlerFunc(echoBody))
				s.EnableHTTP2 = kind.name == "h2"
				if kind.name == "h2c" {
					s.Config.Protocols = new(http.Protocols)
					s.Config.Protocols.SetUnencryptedHTTP2(true)
				}
				if kind.secure {
					s.StartTLS()
				} else {
					s.Start()
				}
				client := httpClient(s, n)
				client.Transport.(*http.Transport).MaxConnsPerHost = 1 // or a busy machine may dial before the last is idle
				if kind.name == "h2c" {
					client.Transport.(*http.Transport).Protocols = s.Config.Protocols
				}
				var peers sync.Map
				var calls sync.WaitGroup
				for i, size := range []int{0, 1, 5000, testnet.Scale(3<<20, 200<<10), 96, 70000} {
					calls.Go(func() {
						sent := randomBytes(byte(i), size)
						resp, got, err := fetch(patient(t), client, http.MethodPost, s.URL, sent) //nolint:bodyclose // fetch does
						if assert.NoError(t, err) {
							assert.True(t, bytes.Equal(sent, got))
							assert.Equal(t, kind.proto, resp.Proto)
							assert.Equal(t, "*net.TCPAddr", resp.Header.Get("Local"))
							peers.Store(resp.Header.Get("Peer"), true)
						}
					})
				}
				calls.Wait()
				connections := 0
				for range peers.Range {
					connections++
				}
				// HTTP/1 gives up a connection if its writer is 50 ms late to report.
				assert.Less(t, connections, 4, "connections are not kept alive")
			})
		}
	})
}

func TestHTTPServesAFile(t *testing.T) {
	dir, content := t.TempDir(), randomBytes(1, testnet.Scale(5<<20, 300<<10))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), content, 0o600))
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		s := httpServer(t, n, http.FileServer(http.Dir(dir)))
		s.Start()
		_, got, err := fetch(patient(t), httpClient(s, n), http.MethodGet, s.URL+"/file", nil) //nolint:bodyclose // fetch does
		require.NoError(t, err)
		require.True(t, bytes.Equal(content, got))
	})
}

func TestHTTPHijack(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		s := httpServer(t, n, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, buffered, err := http.NewResponseController(w).Hijack()
			if !assert.NoError(t, err) {
				return
			}
			defer conn.Close()
			assert.Equal(t, n.Network, conn.(*transport.Conn).Info().Network)
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.Copy(conn, buffered) // the client compares
		}))
		s.Start()
		req, err := http.NewRequestWithContext(patient(t), http.MethodGet, s.URL, nil)
		require.NoError(t, err)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
		resp, err := httpClient(s, n).Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		require.Equal(t, http.StatusSwitchingProtocols, resp.StatusCode)
		for _, word := range []string{"one", "two", "three"} {
			send(t, resp.Body.(io.Writer), word)
			expect(t, resp.Body, word)
		}
	})
}

func TestHTTPHandlerSeesTheClientLeave(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		ctx, leave := context.WithCancel(patient(t))
		defer leave()
		seen := make(chan error, 1)
		s := httpServer(t, n, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			leave()
			<-r.Context().Done()
			seen <- nil
		}))
		s.Start()
		_, _, err := fetch(ctx, httpClient(s, n), http.MethodGet, s.URL, nil) //nolint:bodyclose // fetch does
		require.ErrorIs(t, err, context.Canceled)
		require.NoError(t, await(t, seen))
	})
}

func TestTLS(t *testing.T) {
	keys := httptest.NewTLSServer(nil) // only for its certificate
	defer keys.Close()
	clientConfig := keys.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	clientConfig.ServerName = certifiedName
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		a, b := pair(t, n)
		client, server := tls.Client(a, clientConfig), tls.Server(b, keys.TLS)
		sent := randomBytes(1, testnet.Scale(4<<20, 200<<10))
		echoing := start(func() error {
			defer server.Close()
			_, err := io.Copy(server, server)
			return err
		})
		writing := start(func() error {
			if _, err := client.Write(sent); err != nil {
				return err
			}
			return client.CloseWrite()
		})
		got, err := io.ReadAll(client)
		require.NoError(t, err)
		require.True(t, bytes.Equal(sent, got))
		require.NoError(t, await(t, echoing))
		require.NoError(t, await(t, writing))
		require.NoError(t, client.Close())
	})
}

type Doubler struct{}

func (Doubler) Double(n int, out *int) error {
	*out = 2 * n
	return nil
}

func TestNetRPC(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		a, b := pair(t, n)
		server := netrpc.NewServer()
		require.NoError(t, server.Register(Doubler{}))
		go server.ServeConn(b)
		client := netrpc.NewClient(a)
		var calls sync.WaitGroup
		for i := range 100 {
			calls.Go(func() {
				var out int
				assert.NoError(t, client.Call("Doubler.Double", i, &out))
				assert.Equal(t, 2*i, out)
			})
		}
		calls.Wait()
		require.NoError(t, client.Close())
	})
}

func TestGRPC(t *testing.T) {
	testnet.Each(t, func(t *testing.T, n testnet.Network) {
		l, server, status := listen(t, n, transport.Config{}), grpc.NewServer(), health.NewServer()
		grpc_health_v1.RegisterHealthServer(server, status)
		serving := start(func() error { return server.Serve(l) })
		defer server.Stop()

		conn, err := grpc.NewClient("passthrough:///"+l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
			grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				return new(transport.Dialer).DialContext(ctx, n.Network, address)
			}))
		require.NoError(t, err)
		defer conn.Close()
		client := grpc_health_v1.NewHealthClient(conn)

		// The long name makes a request that is larger than the ring.
		req := &grpc_health_v1.HealthCheckRequest{Service: string(bytes.Repeat([]byte("s"), testnet.Scale(3<<20, 200<<10)))}
		status.SetServingStatus(req.Service, grpc_health_v1.HealthCheckResponse_SERVING)
		resp, err := client.Check(patient(t), req)
		require.NoError(t, err)
		require.Equal(t, grpc_health_v1.HealthCheckResponse_SERVING, resp.Status)

		ctx, stopWatching := context.WithCancel(patient(t))
		defer stopWatching()
		watch, err := client.Watch(ctx, req)
		require.NoError(t, err)
		for _, want := range []grpc_health_v1.HealthCheckResponse_ServingStatus{1, 2, 1, 2} {
			status.SetServingStatus(req.Service, want)
			resp, err = watch.Recv()
			require.NoError(t, err)
			require.Equal(t, want, resp.Status)
		}
		stopWatching()
		server.GracefulStop()
		require.NoError(t, await(t, serving))
	})
}
