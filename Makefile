export CGO_ENABLED = 0

GO ?= go

.PHONY: build image demo test e2e soak lint clean

build:
	$(GO) build -ldflags '-s -w' -o bin/picket ./cmd/picket

image: build
	$(GO) run ./test/cmd/image -binary bin/picket -o dist/picket-image.tar

demo:
	@$(GO) build -o bin/demo ./test/cmd/demo
	@exec bin/demo

# One package at a time: they share two cores with tests that time real processes.
test:
	$(GO) test -p 1 -count 1 -timeout 40m ./...

e2e:
	$(GO) test -count 1 -timeout 40m -v ./test/e2e -run 'TestScenarios/^($(or $(RUN),.*))$$'

soak:
	$(GO) test -count 1 -timeout 0 -v ./agent/internal/sim -runs 1000000

clean:
	rm -rf bin dist
