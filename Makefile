# Every build uses the same flags, so that all of them share one compile of Kubernetes.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(GOFLAGS) -trimpath)
# The compiler and the linker spend much of their time collecting garbage otherwise.
GO := GOGC=300 go

VERSION ?= $(shell awk '$$1 == "appVersion:" { print $$2 }' manifests/chart/Chart.yaml)
PREFIX ?= /usr/local
IMAGE ?= daemongate
# What goes into the image: this, or daemongate-scheduler-sig.
SCHEDULER ?= daemongate-scheduler
ARCHS ?= amd64 arm64
PLATFORMS ?= $(ARCHS:%=linux-%) $(ARCHS:%=darwin-%)
# Where you will serve the archives from, for the krew manifest.
DIST_URL ?= https://example.com/daemongate/$(VERSION)

SIG := cmd/daemongate-scheduler-sig
KUBE_VERSION := $(shell awk '$$1 == "k8s.io/kubernetes" { print $$2 }' go.mod)
SIG_KUBE_VERSION := $(shell awk '$$1 == "k8s.io/kubernetes" && $$2 == "=>" { print $$4 }' $(SIG)/go.mod)

# Kubernetes reads its own version from these, for emulation among other things.
kube_ldflags = -s -w $(foreach package,k8s.io/component-base/version k8s.io/client-go/pkg/version, \
	-X $(package).gitVersion=$(1) -X $(package).gitMajor=1 -X $(package).gitMinor=$(word 2,$(subst ., ,$(1))))
our_ldflags = $(call kube_ldflags,$(1)) -X github.com/daemongate/daemongate/internal/version.version=$(VERSION)
# bin/OS-ARCH/NAME is built for that platform.
platform = $(if $(filter bin,$(@D)),,$(join GOOS= GOARCH=,$(subst -, ,$(notdir $(@D)))))
BUILD = @hack/step.sh $(@:bin/%=%) env

BINARIES := bin/daemongate-scheduler bin/daemongate-controller bin/kubectl-daemongate
CONTROL_PLANE := $(addprefix bin/tools/,etcd kube-apiserver kube-controller-manager kube-scheduler)
CROSS := $(foreach p,$(sort $(PLATFORMS) $(ARCHS:%=linux-%)),$(addprefix bin/$(p)/,daemongate-scheduler daemongate-controller kubectl-daemongate))
IMAGE_BINARIES := $(ARCHS:%=bin/linux-%/$(SCHEDULER)) $(ARCHS:%=bin/linux-%/daemongate-controller)
IMAGE_ARGS := $(foreach arch,$(ARCHS),$(arch)=bin/linux-$(arch)/$(SCHEDULER),bin/linux-$(arch)/daemongate-controller)
LINTERS := '$(CURDIR)/bin/tools/linters/bin'
# Tells test/cluster that make has built its programs.
BUILT := DAEMONGATE_BUILT=1
# RACE=1 runs the tests under the race detector, which compiles Kubernetes a second time.
RACE ?=
# The scheduler that the integration tests and chaos run: a target, or an absolute path.
UNDER_TEST ?= $(if $(RACE),bin/tools/daemongate-scheduler-race,bin/daemongate-scheduler)
# Stories spend most of their time waiting, so more of them run at once than there are cores.
STORIES = $(BUILT) DAEMONGATE_UNDER_TEST=$(UNDER_TEST) $(GO) test -count=1 -timeout 30m -parallel 8

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: FORCE e2e-host $(shell awk -F: '/^[a-z0-9-]+:.*\#\# / { print $$1 }' $(MAKEFILE_LIST))

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: bin/daemongate-scheduler $(CONTROL_PLANE) bin/tools/demo ## Show the race under the stock scheduler, and its cure
	@$(BUILT) bin/tools/demo

sandbox: $(BINARIES) $(CONTROL_PLANE) bin/tools/kubectl bin/tools/sandbox ## Run a cluster to try kubectl on, until Ctrl-C
	@$(BUILT) bin/tools/sandbox

build: $(BINARIES) ## Build the binaries into bin/

build-sig: bin/daemongate-scheduler-sig ## Build the scheduler with the plugins of sigs.k8s.io/scheduler-plugins

install: $(BINARIES) ## Copy the binaries to PREFIX/bin
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 0755 $(BINARIES) '$(DESTDIR)$(PREFIX)/bin'
	ln -sf kubectl-daemongate '$(DESTDIR)$(PREFIX)/bin/kubectl_complete-daemongate'

image: $(IMAGE_BINARIES) bin/tools/image ## Build the image for ARCHS as dist/image.tar, with no container engine
	rm -rf bin/image && mkdir -p dist
	bin/tools/image -tag $(IMAGE):$(VERSION) -save bin/image $(IMAGE_ARGS)
	tar -cf dist/image.tar -C bin/image .

push: $(IMAGE_BINARIES) bin/tools/image ## Build the image, and push it as IMAGE:VERSION
	$(if $(findstring /,$(IMAGE)),,$(error name your registry: make push IMAGE=registry.example.com/daemongate))
	bin/tools/image -tag $(IMAGE):$(VERSION) $(IMAGE_ARGS)

dist: $(PLATFORMS:%=bin/%/kubectl-daemongate) $(foreach p,$(filter linux-%,$(PLATFORMS)),bin/$(p)/daemongate-scheduler bin/$(p)/daemongate-controller) bin/tools/helm ## Pack archives for PLATFORMS, the chart, a krew manifest and checksums into dist/
	hack/dist.sh bin/tools/helm $(VERSION) $(IMAGE) $(DIST_URL) $(PLATFORMS)

manifests: bin/tools/helm ## Render the plain manifests from the chart
	hack/render.sh bin/tools/helm manifests

test: test-unit test-integration ## Run the unit, property and integration tests; RACE=1 adds the race detector

test-unit: ## Run the unit and property tests, and the stories on a virtual clock
	$(if $(RACE),CGO_ENABLED=1) $(GO) test $(if $(RACE),-race) -timeout 30m ./internal/... ./test/observer ./test/demo ./test/chaos
	$(GO) test -C hack/image ./...

test-simulation: ## Play many more seeded histories against the scheduler than test-unit does
	$(GO) test -count=1 -timeout 60m -run 'TestSimulation|TestNeverWorseThanATaint' ./internal/scheduler/plugin -histories 2000 -compared 2000

test-integration: $(BINARIES) $(UNDER_TEST) $(CONTROL_PLANE) bin/tools/helm bin/tools/kubectl bin/tools/ownbuild ## Run the built binaries on a real API server; RUN=regexp picks tests
	$(STORIES) -run '$(RUN)' ./test/integration $(ARGS)

test-compat: $(BINARIES) $(UNDER_TEST) bin/daemongate-scheduler-sig $(CONTROL_PLANE) bin/tools/helm bin/tools/kubectl bin/tools/k8s134 ## Test both builds on kube-apiserver 1.34 (needs micromamba)
	$(STORIES) -tags compat -run 'On134' ./test/integration

test-next: $(BINARIES) $(UNDER_TEST) $(CONTROL_PLANE) bin/tools/helm bin/tools/kube-apiserver-1.38 ## Test on kube-apiserver 1.38, which Go 1.27 builds
	$(STORIES) -tags next -run 'On138' ./test/integration

test-conformance: $(BINARIES) $(CONTROL_PLANE) bin/tools/helm bin/tools/conformance ## Run Kubernetes' own scheduling tests against both ways to install; RUN=regexp picks tests
	$(STORIES) -timeout 60m -parallel 16 -tags conformance -v -run 'Conformance/$(RUN)' ./test/integration

test-karpenter: $(BINARIES) $(CONTROL_PLANE) bin/tools/helm bin/tools/karpenter ## Run the real Karpenter, against start-up taints too (ten minutes); ARGS=-short
	$(BUILT) $(GO) test -count=1 -timeout 60m -parallel 8 -tags karpenter -v -run 'UnderKarpenter' ./test/integration $(ARGS)

test-autoscaler: $(BINARIES) $(CONTROL_PLANE) bin/tools/helm bin/tools/autoscaler ## Run Cluster Autoscaler's own simulation, against start-up taints too (five minutes); ARGS=-short
	$(BUILT) $(GO) test -count=1 -timeout 60m -parallel 8 -tags autoscaler -v -run 'UnderClusterAutoscaler' ./test/integration $(ARGS)

test-alerts: ## Test the alert rules, and parse the dashboard's queries (needs promtool)
	$(GO) test -count=1 -tags promtool ./test/alerts

bench: $(BINARIES) $(CONTROL_PLANE) bin/tools/helm bin/tools/bench ## Measure against the stock scheduler and an ideal taint (Linux, an hour); ARGS=-help
	@$(BUILT) bin/tools/bench $(ARGS)

chaos: $(UNDER_TEST) bin/daemongate-controller $(CONTROL_PLANE) bin/tools/helm bin/tools/chaos ## Check every binding under random faults; ARGS=-help
	@$(BUILT) DAEMONGATE_UNDER_TEST=$(UNDER_TEST) bin/tools/chaos $(ARGS)

e2e: e2e-host $(BINARIES) $(CONTROL_PLANE) bin/tools/k8s134 bin/tools/image bin/tools/helm bin/tools/e2e.test ## Show the race, its cure, prepull, repair and both installs on a real kubelet (Linux, root, cgroup v1); ARGS=-test.short
	for test in $(or $(RUN),OnARealKubelet AsRealPods); do $(BUILT) hack/e2e.sh run bin/tools/e2e.test -test.v -test.timeout 15m -test.run $$test $(ARGS) || exit; done

# Says what the host lacks, before anything is built.
e2e-host:
	@hack/e2e.sh check

microbench: ## Run the Go benchmarks
	$(GO) test -run '^$$' -bench . -benchmem ./internal/...

lint: bin/tools/linters ## Run go vet and the other linters on all code and workflows (needs micromamba)
	$(LINTERS)/actionlint .github/workflows/*.yaml
	$(LINTERS)/golangci-lint run --build-tags compat,next,conformance,promtool,e2e,karpenter,autoscaler ./...
	cd hack/image && $(LINTERS)/golangci-lint run ./...
	cd hack/tools/autoscaler && $(LINTERS)/golangci-lint run ./...
	cd hack/tools/conformance && $(LINTERS)/golangci-lint run ./...
	cd hack/tools/karpenter && $(LINTERS)/golangci-lint run ./...
	cd $(SIG) && $(LINTERS)/golangci-lint run --build-tags k8s134 --tests=false . $(addprefix ../../,internal/kube internal/scheduler/upstream internal/scheduler/plugin)

clean: ## Remove what was built
	rm -rf bin dist .sandbox

$(BINARIES) $(CROSS): FORCE
	$(BUILD) $(platform) $(GO) build -ldflags '$(call our_ldflags,$(KUBE_VERSION))' -o $@ ./cmd/$(@F)

bin/daemongate-scheduler-sig $(ARCHS:%=bin/linux-%/daemongate-scheduler-sig): FORCE
	$(BUILD) $(platform) $(GO) build -C $(SIG) -tags k8s134 -ldflags '$(call our_ldflags,$(SIG_KUBE_VERSION))' -o $(abspath $@) .

bin/tools/daemongate-scheduler-race: FORCE
	$(BUILD) CGO_ENABLED=1 $(GO) build -race -ldflags '$(call our_ldflags,$(KUBE_VERSION))' -o $@ ./cmd/daemongate-scheduler

bin/tools/kube%: FORCE
	$(BUILD) $(GO) build -ldflags '$(call kube_ldflags,$(KUBE_VERSION))' -o $@ k8s.io/kubernetes/cmd/$(@F)

bin/tools/ownbuild: FORCE
	$(BUILD) $(GO) build -ldflags '$(call kube_ldflags,$(KUBE_VERSION))' -o $@ ./test/ownbuild

bin/tools/etcd: FORCE
	$(BUILD) $(GO) build -ldflags '-s -w' -o $@ go.etcd.io/etcd/server/v3

bin/tools/demo bin/tools/sandbox bin/tools/bench bin/tools/chaos: FORCE
	$(BUILD) $(GO) build -ldflags '-s -w' -o $@ ./test/$(@F)

bin/tools/e2e.test: FORCE
	$(BUILD) $(GO) test -c -tags e2e -o $@ ./test/e2e

bin/tools/image: FORCE
	$(BUILD) $(GO) build -C hack/image -ldflags '-s -w' -o $(abspath $@) .

# Each has a module of its own, which pins it and keeps it out of go.mod.
bin/tools/helm: hack/tools/helm/go.mod
	$(BUILD) $(GO) build -C $(<D) -ldflags '-s -w' -o $(abspath $(@D))/ tool
	@touch $@

bin/tools/karpenter: $(wildcard hack/tools/karpenter/*)
	$(BUILD) $(GO) build -C $(<D) -ldflags '-s -w' -o $(abspath $@) .
	@touch $@

bin/tools/autoscaler: $(wildcard hack/tools/autoscaler/*)
	$(BUILD) $(GO) build -C $(<D) -ldflags '-s -w' -o $(abspath $@) .
	@touch $@

bin/tools/conformance: $(wildcard hack/tools/conformance/*)
	$(BUILD) $(GO) test -C $(<D) -c -ldflags '-s -w' -o $(abspath $@) .
	@touch $@

bin/tools/kube-apiserver-1.38: hack/tools/kube138/go.mod
	$(BUILD) GOTOOLCHAIN=go1.27.3 $(GO) build -C $(<D) -ldflags '$(call kube_ldflags,v1.38.0-rc.0)' -o $(abspath $@) k8s.io/kubernetes/cmd/kube-apiserver
	@touch $@

bin/tools/k8s134: PACKAGES := kubernetes-server=1.34.3 kubernetes-node=1.34.3
bin/tools/linters: PACKAGES := golangci-lint=2.12.2 actionlint=1.7.12
bin/tools/k8s134 bin/tools/linters:
	@command -v micromamba >/dev/null || { echo 'micromamba is missing: it installs $(PACKAGES) from conda-forge' >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(abspath $@) --override-channels --channel conda-forge $(PACKAGES)
