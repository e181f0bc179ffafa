# A release: for each architecture a binary, a deb, an rpm and an image. See docs/packages.md.
ARCHES ?= amd64 arm64
PACKAGES ?= deb rpm
DIST ?= dist

# nfpm is built once, outside picket's own module.
NFPM_VERSION = v2.45.2
NFPM = $(or $(PICKET_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/picket)/nfpm-$(NFPM_VERSION)/nfpm

.PHONY: dist dist-settings

dist-settings:
	$(if $(filter-out amd64 arm64,$(or $(ARCHES),none)),$(error ARCHES is "$(ARCHES)", and takes amd64, arm64 or both))
	$(if $(filter-out deb rpm,$(PACKAGES)),$(error PACKAGES is "$(PACKAGES)", and takes deb, rpm, both or neither))

$(NFPM): | dist-settings
	@echo "Building nfpm into $(@D)" >&2
	@mkdir -p "$(@D)"; scratch=$$(mktemp -d "$(abspath $(@D))/new.XXXXXX"); trap 'rm -rf "$$scratch"' EXIT; \
	GOBIN=$$scratch $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION) && mv -f "$$scratch/nfpm" "$@"

# The flags are those of `build`, so that the two share Go's cache. Nothing reaches
# $(DIST) unless all of it has been made.
dist: tools dist-settings $(if $(PACKAGES),$(NFPM))
	@set -eu; \
	STAGE=$$(mktemp -d); trap 'rm -rf "$$STAGE"' EXIT; out="$$STAGE/out"; mkdir "$$out"; \
	$(GO) build $(BUILDFLAGS) -o "$$STAGE/picket" ./cmd/picket; \
	VERSION=$$("$$STAGE/picket" --version); VERSION=$${VERSION##* }; export STAGE VERSION; \
	for shell in bash fish zsh; do "$$STAGE/picket" completion $$shell >"$$STAGE/picket.$$shell"; done; \
	for ARCH in $(ARCHES); do \
		export ARCH; binary="$$out/picket-linux-$$ARCH"; \
		if [ $$ARCH = "$$($(GO) env GOHOSTARCH)" ]; then cp "$$STAGE/picket" "$$binary"; \
		else GOARCH=$$ARCH $(GO) build $(BUILDFLAGS) -o "$$binary" ./cmd/picket; fi; \
		for kind in $(PACKAGES); do "$(NFPM)" package --config deploy/package/nfpm.yaml --packager $$kind --target "$$out" >/dev/null; done; \
		$(GO) run ./deploy/cmd/image -binary "$$binary" -o "$$out/picket-image-$$ARCH.tar"; \
	done; \
	cp deploy/picket.yaml "$$out/"; \
	(cd "$$out" && sha256sum -- *) >"$$STAGE/SHA256SUMS"; \
	mkdir -p "$(DIST)"; mv -f "$$out"/* "$$STAGE/SHA256SUMS" "$(DIST)/"; \
	cat "$(DIST)/SHA256SUMS"
