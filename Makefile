.DEFAULT_GOAL := help

# e2e/ and bench/ are modules of their own, which ./... does not enter.
MODULES      := . $(patsubst %/go.mod,%,$(wildcard e2e/go.mod bench/go.mod))
TEST_MODULES := $(filter-out bench,$(MODULES))

PACKAGES  ?= ./...
TESTFLAGS ?=
BENCH     ?= .

# $(call in-each,MODULES,COMMAND) runs the command in every module, even after a
# failure, and leaves the outcome in $status.
in-each = status=0; for module in $(1); do (cd $$module && $(2)) || status=1; done

# $(call go-test,MODULES,ARGUMENTS) ends by naming the servers, which the testkit
# notes in a file as it uses them. A cached result would note none, hence -count=1.
define go-test
@report=$$(mktemp) && trap 'rm -f "$$report"' EXIT || exit; \
$(call in-each,$(1),EVTOUTBOX_TEST_REPORT=$$report go test -count=1 $(2)); \
printf '\nServers:\n'; \
if [ -s "$$report" ]; then LC_ALL=C sort -ru "$$report" | sed 's/^/  /'; else echo '  none asked for'; fi; \
exit $$status
endef

.PHONY: help
help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: test
test: ## Run all tests, on real servers (TESTFLAGS go to go test)
	$(call go-test,$(TEST_MODULES),$(TESTFLAGS) ./...)

.PHONY: test-race
test-race: ## Run the main module's tests under the race detector (PACKAGES picks some)
	$(call go-test,.,-race $(TESTFLAGS) $(PACKAGES))

.PHONY: bench
bench: ## Run the benchmarks in bench/, one package at a time (BENCH picks some)
ifeq ($(filter bench,$(MODULES)),)
	@echo 'There is no bench/ module.'
else
	$(call go-test,bench,-p=1 -timeout=0 -run='^$$' -bench='$(BENCH)' $(TESTFLAGS) ./...)
endif

.PHONY: lint
lint: ## Run go vet and golangci-lint on every module, and check that each is tidy
	@$(call in-each,$(MODULES),go vet ./... && golangci-lint run ./... && go mod tidy -diff); exit $$status

.PHONY: fmt
fmt: ## Format every module
	@$(call in-each,$(MODULES),golangci-lint fmt ./...); exit $$status
