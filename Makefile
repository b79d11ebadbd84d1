# Every build uses the same flags, so that all of them share one compile of Kubernetes.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(GOFLAGS) -trimpath)
# The compiler and the linker spend a third of their time collecting garbage otherwise.
GO := GOGC=300 go

VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo v0.1.0-dev)
KUBE_VERSION := $(shell awk '$$1 == "k8s.io/kubernetes" { print $$2 }' go.mod)

# Kubernetes reads its own version from these, for emulation among other things.
kube_ldflags = -s -w $(foreach package,k8s.io/component-base/version k8s.io/client-go/pkg/version, \
	-X $(package).gitVersion=$(1) -X $(package).gitMajor=1 -X $(package).gitMinor=$(word 2,$(subst ., ,$(1))))
our_ldflags = $(call kube_ldflags,$(1)) -X github.com/daemongate/daemongate/pkg/version.version=$(VERSION)

BINARIES := bin/daemongate-scheduler
CONTROL_PLANE := $(addprefix bin/tools/,etcd kube-apiserver kube-controller-manager kube-scheduler)
STEP := hack/step.sh
# Tells test/cluster that make has built its programs.
BUILT := DAEMONGATE_BUILT=1

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: FORCE help build demo sandbox test test-unit test-integration microbench lint clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: $(BINARIES) ## Build the binaries into bin/

demo: $(BINARIES) $(CONTROL_PLANE) bin/tools/demo ## Show the race under the stock scheduler, and its cure
	@$(BUILT) bin/tools/demo

sandbox: $(BINARIES) $(CONTROL_PLANE) bin/tools/kubectl bin/tools/sandbox ## Run a cluster to try kubectl on, until Ctrl-C
	@$(BUILT) bin/tools/sandbox

test: test-unit test-integration ## Run the unit, property and integration tests

test-unit: ## Run the unit and property tests under the race detector
	CGO_ENABLED=1 $(GO) test -race ./pkg/... ./plugins/... ./test/demo

test-integration: $(BINARIES) $(CONTROL_PLANE) ## Run the built scheduler on a real API server; RUN=regexp picks tests
	$(BUILT) $(GO) test -count=1 -timeout 30m -parallel 4 -run '$(RUN)' ./test/integration

microbench: ## Run the Go benchmarks of Filter and the index
	$(GO) test -run '^$$' -bench . -benchmem ./pkg/... ./plugins/...

lint: bin/tools/golangci-lint ## Run go vet and the other linters on all code
	bin/tools/golangci-lint run ./...

clean: ## Remove what was built
	rm -rf bin dist .sandbox

$(BINARIES): bin/%: FORCE
	@$(STEP) $* env $(GO) build -ldflags '$(call our_ldflags,$(KUBE_VERSION))' -o $@ ./cmd/$*

bin/tools/kube%: FORCE
	@$(STEP) $(@F) env $(GO) build -ldflags '$(call kube_ldflags,$(KUBE_VERSION))' -o $@ k8s.io/kubernetes/cmd/$(@F)

bin/tools/etcd: FORCE
	@$(STEP) etcd env $(GO) build -ldflags '-s -w' -o $@ go.etcd.io/etcd/server/v3

bin/tools/demo bin/tools/sandbox: bin/tools/%: FORCE
	@$(STEP) $* env $(GO) build -ldflags '-s -w' -o $@ ./test/$*

# Each tool has a module of its own, which pins it and keeps it out of go.mod.
bin/tools/golangci-lint: bin/tools/%: hack/tools/%/go.mod
	@$(STEP) $* env $(GO) build -C $(<D) -ldflags '-s -w' -o $(abspath $(@D))/ tool
	@touch $@
