package keylane

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"keylane.dev/keylane.git/clients/go/internal/wire"
)

const (
	userAgent = "keylane-go"
	// mostRoomAhead is how many bytes are set aside on the word of a reply's header.
	mostRoomAhead = 1 << 20
)

// A transport makes calls over HTTP. Its copies share their connections.
type transport struct {
	url, project string
	credential   *credential
	connections  *connections
	retryFor     time.Duration
	// hurry is how long a first try may take before it is repeated at once. With 0, it gets as long as any other.
	hurry time.Duration
}

func newTransport(config config) (*transport, error) {
	address, ok := parseHTTPURL(config.url)
	switch {
	case !ok:
		return nil, errors.New("the broker's URL must look like " + DefaultURL + " or https://keylane.example.com")
	case address.User != nil:
		return nil, errors.New("the broker's URL cannot hold a user or a password; give an API key instead")
	case !fitsHeader(config.project):
		return nil, errors.New("KEYLANE_PROJECT must be a project's name")
	}
	credential, err := newCredential(config.apiKey, config.tokenFile)
	if err != nil {
		return nil, err
	}
	connections, err := newConnections(config)
	if err != nil {
		return nil, err
	}
	return &transport{
		url:         strings.TrimRight(config.url, "/"),
		project:     config.project,
		credential:  credential,
		connections: connections,
		retryFor:    *config.retryFor,
		hurry:       hurryWithin(*config.retryFor),
	}, nil
}

// try sends a request once. It does not follow a redirect, which would turn a POST into a GET.
func (t *transport) try(ctx context.Context, r request, body []byte, timeout time.Duration, reply any) *Error {
	var isConnected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { isConnected.Store(true) }}
	limited, cancel := context.WithTimeout(httptrace.WithClientTrace(ctx, trace), timeout)
	defer cancel()

	outgoing, err := http.NewRequestWithContext(limited, r.method, t.url+"/v1/"+r.path, bytes.NewReader(body))
	if err != nil {
		return asError(err)
	}
	outgoing.Header.Set("Authorization", "Bearer "+t.credential.current())
	outgoing.Header.Set("User-Agent", userAgent)
	if body != nil {
		outgoing.Header.Set("Content-Type", "application/json")
	}
	if t.project != "" {
		outgoing.Header.Set("Keylane-Project", t.project)
	}

	pool := t.connections.pool.Load()
	response, err := pool.RoundTrip(outgoing)
	if err == nil {
		defer response.Body.Close()
		// Growing it step by step would leave several times the reply's size as garbage.
		text := bytes.NewBuffer(make([]byte, 0, min(response.ContentLength, mostRoomAhead)+bytes.MinRead))
		if _, err = text.ReadFrom(response.Body); err == nil {
			return t.read(response, text.Bytes(), reply)
		}
	}
	if isConnected.Load() && ctx.Err() == nil {
		t.connections.retire(pool)
	}
	return t.broken(err, isConnected.Load())
}

func (t *transport) read(response *http.Response, body []byte, reply any) *Error {
	failure := &Error{}
	switch status := response.StatusCode; {
	case reply == nil && status == http.StatusNoContent:
		return nil
	case reply != nil && status/100 == 2 && wire.Unmarshal(body, reply) == nil && !isHollow(reply):
		return nil
	case status < 400 || json.Unmarshal(body, failure) != nil || failure.Code == "" || failure.Status != status:
		failure = t.foreign(status)
	}
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 32); err == nil {
		failure.retryAfter = time.Duration(seconds) * time.Second
	}
	return failure
}

// isHollow says that a reply is JSON, but lacks what a broker's always has. Taken for a success, it would lose a
// message, or keep a consumer asking with no pause.
func isHollow(reply any) bool {
	switch known := reply.(type) {
	case *Published:
		return known.ID == ""
	case *Received:
		return known.Messages == nil
	}
	return false
}

func (t *transport) foreign(status int) *Error {
	detail := fmt.Sprintf("%s answered with HTTP status %d, but not as a Keylane broker does", t.url, status)
	return &Error{Code: ErrForeignReply, Status: status, Detail: detail}
}

func (t *transport) broken(cause error, wasConnected bool) *Error {
	code, what := ErrUnreachable, "cannot reach"
	if wasConnected {
		code, what = ErrNoReply, "no reply from"
	} else if errors.As(cause, new(*tls.CertificateVerificationError)) {
		code, what = ErrUntrusted, "cannot trust"
	}
	return &Error{Code: code, Detail: fmt.Sprintf("%s the broker at %s: %v", what, t.url, cause), cause: cause}
}
