package keylane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// connectTo gives a client of a server that is no broker.
func connectTo(t *testing.T, serve http.HandlerFunc) *Client {
	server := httptest.NewServer(serve)
	t.Cleanup(server.Close)
	return must(New(WithURL(server.URL), WithAPIKey("key"), WithLogger(slog.New(slog.DiscardHandler))))
}

func TestOtherJSONIsNoAnswer(t *testing.T) {
	client := connectTo(t, func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, `{"status": "ok"}`) })
	if _, err := client.Publish(t.Context(), "orders", Outgoing{Key: "ann"}); !errors.Is(err, ErrForeignReply) {
		t.Errorf("a publish gave %v", err)
	}
	if _, err := client.Receive(t.Context(), "billing", Receive{}); !errors.Is(err, ErrForeignReply) {
		t.Errorf("a receive gave %v", err)
	}
}

func TestANewKeyIsPrintedWithoutItsSecrets(t *testing.T) {
	key := CreatedAPIKey{ID: "vk_1", APIKey: "vk_1:hunter2", AWSAccessKeyID: "KL1", AWSSecretAccessKey: "hunter2"}
	printed := fmt.Sprintf("%v %+v %#v %s %v", key, key, key, &key, []CreatedAPIKey{key})
	if strings.Contains(printed, "hunter2") || strings.Count(printed, "KL1") != 5 {
		t.Errorf("it was printed as %s", printed)
	}
}

// A closing context says when a close has begun to wait for it.
type closing struct {
	context.Context
	waits func()
}

func (c closing) Done() <-chan struct{} {
	c.waits()
	return c.Context.Done()
}

func TestACloseFailsWithAMessageThatItWaitedFor(t *testing.T) {
	waiting, waits := context.WithCancel(t.Context())
	defer waits()
	client := connectTo(t, func(w http.ResponseWriter, _ *http.Request) {
		<-waiting.Done()
		w.WriteHeader(http.StatusForbidden)
		io.WriteString(w, `{"code": "forbidden", "status": 403}`)
	})
	client.PublishAsync(t.Context(), "orders", Outgoing{Key: "ann"})
	if err := client.Close(closing{t.Context(), waits}); !errors.Is(err, ErrForbidden) {
		t.Errorf("the close gave %v", err)
	}
	if _, err := client.PublishBatch(t.Context(), "orders", []Outgoing{{Key: "ann"}}); !errors.Is(err, ErrClosed) {
		t.Errorf("a batch after the close gave %v", err)
	}
}

func TestANilHandlerIsRefusedBeforeAnyCall(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	client := connectTo(t, func(http.ResponseWriter, *http.Request) { stop() })
	if client.Consume(ctx, "billing", nil) == nil || client.ConsumeBatches(ctx, "billing", 2, nil) == nil {
		t.Error("it was accepted")
	}
}

func TestAPanicIsLogged(t *testing.T) {
	var logged bytes.Buffer
	panics := func(context.Context, []*Message) error { panic("out of cheese") }
	log := slog.New(slog.NewTextHandler(&logged, nil))
	TestLane{}.lease([]TestMessage{{}}).handle(t.Context(), "billing", panics, log, func(*verdict) {})
	if !strings.Contains(logged.String(), "out of cheese") {
		t.Errorf("the log has %q", &logged)
	}
}

func TestAFailureBecomesANackThatTheBrokerTakes(t *testing.T) {
	for failure, want := range map[error]Nack{
		RetryAfter(math.MaxInt64, io.EOF):                               {Action: NackRetry, RetryAfter: maxDelay, Error: "EOF"},
		&Failure{Action: NackDeadLetter, After: time.Hour, Err: io.EOF}: {Action: NackDeadLetter, Error: "EOF"},
		&Failure{Action: "drop", Err: io.EOF}:                           {Action: NackRetry, Error: "EOF"},
	} {
		if got := verdictOf(failure).Nack; got != want {
			t.Errorf("%#v became %+v", failure, got)
		}
	}
}

func TestAHandlerOfAPointerSuitsABinaryCodec(t *testing.T) {
	type order struct{ text string }
	codec := Codec{
		Marshal: func(value any) ([]byte, error) { return []byte(value.(*order).text), nil },
		Unmarshal: func(data []byte, into any) error {
			into.(*order).text = string(data)
			return nil
		},
		ContentType: "text/plain",
	}
	var got string
	handler := Typed(func(_ context.Context, _ *Message, o *order) error {
		got = o.text
		return nil
	})
	content := must(codec.encode(&order{"tea"}, ""))
	if result := (TestLane{Codec: codec}).Run(t.Context(), handler, TestMessage{Payload: &content}); got != "tea" {
		t.Errorf("it got %q: %v", got, result.Err)
	}
}
