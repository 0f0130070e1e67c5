.DEFAULT_GOAL := help

# All but the first are modules of their own, which ./... does not enter.
MODULES := . e2e bench examples/sqlstore internal/compat/api

TESTFLAGS ?=
BENCH     ?= .

# $(call in-each,MODULES,COMMAND) runs the command in every module, even after a
# failure, and leaves the outcome in $status.
in-each = status=0; for module in $(1); do (cd $$module && $(2)) || status=1; done

# $(call go-test,MODULES,ARGUMENTS) ends by naming the servers, which the testkit
# notes in a file as it uses them. A cached result would note none, hence -count=1.
# make lint runs all of vet.
define go-test
@report=$$(mktemp) && trap 'rm -f "$$report"' EXIT || exit; \
$(call in-each,$(1),EVTOUTBOX_TEST_REPORT=$$report go test -count=1 -vet=off $(2)); \
printf '\nServers:\n'; \
if [ -s "$$report" ]; then LC_ALL=C sort -ru "$$report" | sed 's/^/  /'; else echo '  none asked for'; fi; \
exit $$status
endef

.PHONY: help
help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Most tests wait for a server or a clock, so more run at once than there are cores. The
# slowest packages are named first, so that no run ends with one of them alone.
SLOWEST     := ./stores/postgres ./stores/mongodb ./relaycmd/internal/bundled ./transports/natsjs ./stores/mysql ./stores/sqlite
main-tests   = -p=4 -parallel=4 -timeout=20m $(TESTFLAGS) $$([ $$module != . ] || echo $(SLOWEST)) ./...

.PHONY: test
test: ## Run the tests of the library and the binary, on real servers (TESTFLAGS go to go test)
	$(call go-test,. internal/compat/api,-short $(main-tests))

.PHONY: test-full
test-full: ## Run those and the slower ones: MariaDB, Apache Kafka, unusual settings and the whole simulation
	$(call go-test,. internal/compat/api,$(main-tests))

.PHONY: test-e2e
test-e2e: ## Run the tests that kill processes, follow the manual, or need Node, Python, Chromium, kcat, Helm, Prometheus or an ORM
	$(call go-test,e2e,-p=2 -timeout=20m $(TESTFLAGS) ./...)

.PHONY: test-mongodb-8
test-mongodb-8: export EVTOUTBOX_TEST_MONGODB_VERSION = 8.0
test-mongodb-8: ## Run the kits, and the tests that depend on the query planner or on sharding, on MongoDB 8
	$(call go-test,.,./stores/mongodb -timeout=20m -run='^Test(Conformance|InboxConformance|IndependentOfTheBacklog|OutageCostsNextToNothing|AtomicOnlyWithAllOnOneShard|Migrat.*|Check.*)$$' $(TESTFLAGS))

STORE    ?=
SEED     ?= 0
SCALE    ?= 1
DURATION ?= 20m

# How many topologies run at once, in the storms and while recoveries are timed. These suit two cores.
AT_ONCE       ?= 1
TIMED_AT_ONCE ?= 2

.PHONY: chaos
chaos: ## Run the long fault test (STORE picks a store or a topology; SEED replays; SCALE shortens; AT_ONCE and TIMED_AT_ONCE overlap)
	$(call go-test,e2e,./chaos -timeout=0 -v -run='^Test(LongRun|Subscriptions|Cancels)$$/$(STORE)' -seed=$(SEED) -scale=$(SCALE) -at-once=$(AT_ONCE) -timed-at-once=$(TIMED_AT_ONCE) $(TESTFLAGS))

.PHONY: test-kafka
test-kafka: ## Run Kafka's transport and receiver on Apache Kafka, and on three brokers that are killed, frozen and restarted
	$(call go-test,.,./transports/kafka -timeout=30m -three-brokers $(TESTFLAGS))

.PHONY: cut-over
cut-over: ## Cut over from a running Debezium under writes, and go back, on PostgreSQL and MySQL
	$(call go-test,e2e,./adopt -timeout=30m -v -run=CutOver -cut-over $(TESTFLAGS))

.PHONY: debezium
debezium: ## Compare our records with real Debezium's, byte for byte, for every configuration (STORE picks postgres or mysql)
	$(call go-test,e2e,./debezium -timeout=30m -v -parallel=4 -run='^TestRecords/$(STORE)' -all $(TESTFLAGS))

SEEDS ?= 120

.PHONY: simulate
simulate: ## Simulate the scheduler under SEEDS mixes of faults from SEED on, and check that broken ones are caught
	go test -count=1 -timeout=0 $(TESTFLAGS) ./internal/schedule -seed=$(SEED) -seeds=$(SEEDS)

MUTANTS ?= 25

.PHONY: mutate
mutate: ## Plant MUTANTS faults in each real store, and check that the kit catches them (STORE picks one; SEED picks the sample)
	$(call go-test,e2e,./mutate -timeout=0 -v -parallel=3 -run='^TestMutants$$/$(STORE)' -seed=$(SEED) -mutants=$(MUTANTS:all=1000000) $(TESTFLAGS))

ROWS    ?=
RELEASE ?=

.PHONY: partial
partial: ## Measure what one failure costs the rest (STORE and ROWS pick some; RELEASE=1 runs the last release)
	$(call go-test,e2e,./partial -timeout=0 -v -run='^$$' -bench=. -benchtime=1x -store='$(STORE)' -rows='$(ROWS)' $(if $(RELEASE),-release) $(TESTFLAGS))

.PHONY: soak
soak: ## Look for leaks on PostgreSQL, MongoDB and SQLite at once, for 20 minutes or DURATION
	$(call go-test,e2e,./chaos -timeout=0 -v -parallel=3 -run='^TestSoak$$/$(STORE)' -seed=$(SEED) -soak=$(DURATION) $(TESTFLAGS))

.PHONY: test-long
test-long: export EVTOUTBOX_TEST_MESSAGES = 100000
test-long: export TRANSFERS_COUNT = 20000
test-long: export TRANSFERS_KILLS = 32
test-long: export EVTOUTBOX_TEST_LONG = 1
test-long: ## Run the long versions of the three-relay, backlog, purge, transfers and clients' tests, and the kit on MongoDB's short messages
	$(call go-test,e2e,-p=1 -timeout=0 -v -run='OnThreeRelays|Balances|RetryingKey|PurgeSpares' $(TESTFLAGS) ./relay ./transfers ./failures)
	$(call go-test,e2e,-timeout=0 -v $(TESTFLAGS) ./clients)
	$(call go-test,.,-timeout=0 -run=ConformanceOfShort $(TESTFLAGS) ./stores/mongodb)

# SQLite's own code is left uninstrumented, as it would be under cgo. It is eight times slower otherwise.
# Leave out no package with generic code: the linker may take its copy of sync.Map for everyone's,
# and the detector then reports races that are none.
RACE := -race -gcflags='modernc.org/sqlite/lib=-race=false'

CONCURRENT := ./evtoutbox/... ./observe/... ./transports/natsjs ./transports/rabbitmq ./transports/internal/awssuite ./transports/awskit \
	./transports/kafka ./transports/webhook ./transports/redis ./relaycmd/internal/daemon ./relaycmd/internal/alarm \
	./receiverkit ./storekit ./stores/memory ./stores/*/driver

# Most of a database store's tests make one call at a time. These share a store, a listener or a pool between goroutines.
DATABASE_STORES := ./stores/mongodb ./stores/postgres ./stores/sqlite ./stores/mysql
SHARING_CASES   := ^(history|prompt|idle|copied|relayed|handled)$$
SHARING_TESTS   := Conformance$$/$(SHARING_CASES)|Conformance$$/^MySQL$$/$(SHARING_CASES)|Prompt|Wake|Share|Tenant|Rac(e|ing)|Unheard|AtOnce|Turns|Connections|Pool$$|PlainClient

.PHONY: test-race
test-race: ## Run the tests of concurrent code under the race detector
	$(call go-test,.,$(RACE) -short -p=3 -parallel=4 -run='$(SHARING_TESTS)' $(TESTFLAGS) $(DATABASE_STORES))
	$(call go-test,.,$(RACE) -short -p=3 $(TESTFLAGS) $(CONCURRENT))

# CI fills the build cache with this while it waits for other tests.
.PHONY: compile-race
compile-race:
	go list $(RACE) -export -deps -test $(DATABASE_STORES) $(CONCURRENT) >/dev/null

.PHONY: bench
bench: ## Run the benchmarks in bench/, one package at a time (BENCH picks some)
	$(call go-test,bench,-p=1 -timeout=0 -run='^$$' -bench='$(BENCH)' $(TESTFLAGS) ./...)

.PHONY: test-bench
test-bench: export BENCH_SCALE = 0.005
test-bench: export BENCH_ROUNDS = 1
test-bench: ## Check that the benchmarks and their report still work, at a tiny scale
	$(call go-test,bench,-p=1 -bench=. -skip='BenchmarkDebezium|BenchmarkMemory|BenchmarkOperating' $(TESTFLAGS) ./...)

FUZZTIME ?= 10s

# Instrumenting SQLite's own code takes minutes and guides nothing.
.PHONY: fuzz
fuzz: ## Run each fuzz test on new inputs, for 10 s or FUZZTIME
	@set -e; for file in $$(git grep -l '^func Fuzz' -- '*_test.go'); do \
		for name in $$(sed -n 's/^func \(Fuzz[[:alnum:]_]*\).*/\1/p' $$file); do \
			echo "$$name, in $$file"; \
			go test -C $$(dirname $$file) -gcflags='modernc.org/...=-d=libfuzzer=0' -run='^$$' \
				-fuzz="^$$name\$$" -fuzztime=$(FUZZTIME) -fuzzminimizetime=100x .; \
		done; \
	done

RECORD ?= additions

.PHONY: record
record: ## Record additions to the API and the command line (RECORD=undocumented or breaking accepts more)
	@[ "$(RECORD)" != breaking ] || ! git diff --quiet HEAD -- CHANGELOG.md || { echo 'Write the upgrade step in CHANGELOG.md first.'; exit 1; }
	@$(call in-each,internal/compat internal/compat/api,EVTOUTBOX_TEST_RECORD=$(RECORD:undocumented=breaking) go test -count=1 .); exit $$status
	@EVTOUTBOX_TEST_RECORD=$(RECORD:undocumented=breaking) go test -count=1 -run AsRecorded ./relaycmd/internal/bundled
	@EVTOUTBOX_TEST_RECORD=$(RECORD) go test -C e2e -count=1 -run AdoptedEarlier ./adopt

.PHONY: lint
lint: ## Run golangci-lint, which includes go vet, on every module, and check that each is tidy
	@$(call in-each,$(MODULES),golangci-lint run ./... && go mod tidy -diff); exit $$status

.PHONY: fmt
fmt: ## Format every module
	@$(call in-each,$(MODULES),golangci-lint fmt ./...); exit $$status

# $(call npm-run,DIRECTORY,SCRIPT) installs what the lock file names first.
npm-run = cd $(1) && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error && npm run --silent $(2)

.PHONY: lint-js
lint-js: ## Check the types and style of the TypeScript client and examples, and the dashboard's script
	$(call npm-run,clients/typescript,lint) && npm run --silent build
	$(call npm-run,examples/exchange/shipping,build) && ../../../clients/typescript/node_modules/.bin/eslint --config ../../../clients/typescript/eslint.config.js --max-warnings=0 src
	$(call npm-run,examples/polyglot,lint)
	$(call npm-run,observe/dashboard,check)

PYTHON ?= python3
VENV   := clients/python/.venv

$(VENV)/installed: clients/python/requirements-dev.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-compile --no-deps --requirement $<
	touch $@

.PHONY: lint-python
lint-python: $(VENV)/installed ## Check the types and style of the Python client and its example
	cd clients/python && .venv/bin/ruff check --config pyproject.toml . ../../examples/exchange
	cd clients/python && .venv/bin/ruff format --config pyproject.toml --check . ../../examples/exchange
	cd clients/python && .venv/bin/mypy src tests/typed_usage.py ../../examples/exchange/orders.py

COMPOSE ?= $(if $(shell command -v docker-compose),docker-compose,docker compose)

# The Dockerfile's linter exits 0 after a warning, so any output is a failure.
.PHONY: lint-docker
lint-docker: ## Check the Dockerfile and the compose file, which needs no Docker engine
	found=$$(npx --yes --loglevel=error dockerfile-utils@0.16.3 lint Dockerfile) && [ -z "$$found" ] || { echo "$$found"; exit 1; }
	POSTGRES_PASSWORD=unused $(COMPOSE) --file compose.yaml config --quiet

.PHONY: lint-deploy
lint-deploy: ## Lint and render the Helm chart, and test the alert rules
	@set -e; for values in e2e/deploy/testdata/*.yaml; do \
		helm lint --strict --quiet deploy --values $$values; \
		helm template shop deploy --values $$values >/dev/null; \
	done
	promtool check rules deploy/alerts.yml
	promtool test rules deploy/alerts_test.yml

.PHONY: test-chart
test-chart: ## Install and upgrade the chart on a real API server (needs etcd, kube-apiserver, kube-controller-manager and kubectl)
	$(call go-test,e2e,./deploy -v -run=APIServer -api-server $(TESTFLAGS))

TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
SHA256  ?= $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

# dist/ ignores itself, or Go would stamp the binaries as built from a changed tree.
.PHONY: dist
dist: ## Build archives of static binaries, and checksums, in dist/ (TARGETS picks some)
	rm -rf dist && mkdir dist && echo '*' >dist/.gitignore
	@set -e; for target in $(TARGETS); do \
		os=$${target%/*} arch=$${target#*/}; name=evtoutbox_$(subst /,-,$(VERSION))_$${os}_$$arch; \
		echo "dist/$$name.tar.gz"; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch go build -buildvcs=auto -trimpath -ldflags='-s -w' -o "dist/$$name/" ./cmd/evtoutbox; \
		cp LICENSE "dist/$$name/"; \
		tar -czf "dist/$$name.tar.gz" -C dist "$$name"; \
		rm -r "dist/$$name"; \
	done
	cd dist && $(SHA256) *.tar.gz >SHA256SUMS
