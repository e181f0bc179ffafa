export CGO_ENABLED = 0

GO ?= go
GOTEST = $(GO) test -count 1 -timeout 40m $(TESTFLAGS)

.PHONY: build image demo test e2e soak clean tools

build: tools
	$(GO) build -ldflags '-s -w' -o bin/picket ./cmd/picket

image: build
	$(GO) run ./test/cmd/image -binary bin/picket -o dist/picket-image.tar

demo: tools
	@$(GO) build -o bin/demo ./test/cmd/demo
	@exec bin/demo $(DEMOFLAGS)

# One package at a time, because many of them time real processes.
test: tools
	$(GOTEST) -p 1 ./...

e2e: tools
ifeq ($(RUN),watchdog)
	$(GOTEST) -v ./test/guest -run '^TestWatchdog$$'
else ifeq ($(RUN),clock-step)
	$(GOTEST) -v ./agent/internal/sim -run 'Stories/clock-step'
else
	$(GOTEST) -v ./test/e2e -run 'TestScenarios/^($(or $(RUN),.*))$$'
endif

soak: tools
	$(GO) test -count 1 -timeout 0 -v ./agent/internal/sim -run Random -runs 1000000

clean:
	rm -rf bin dist

tools:
	@test "$$(uname -s)" = Linux || { echo "picket needs Linux, and this is $$(uname -s): use a Linux machine or VM." >&2; exit 1; }
	@command -v $(GO) >/dev/null || { echo "Go is not on PATH: install Go 1.26 or later. Under sudo, use: sudo env \"PATH=\$$PATH\" make $(MAKECMDGOALS)" >&2; exit 1; }
