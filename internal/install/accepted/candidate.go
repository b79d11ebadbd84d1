package accepted

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/config/yamlfile"
	"github.com/daemongate/daemongate/internal/install/leaderview"
)

const requestTimeout, serverPatience = 10 * time.Second, time.Minute

// Candidate is a configuration file that is to take effect.
type Candidate struct {
	Path string
	// Master and Kubeconfig are the flags of those names.
	Master, Kubeconfig string
	// Builds tries to build a scheduler from the file, to find the faults that parsing misses. It may be nil.
	Builds func(context.Context) error

	data []byte
	// file is nil if the data do not load, and fault then says why.
	file  *configfile.File
	fault error

	client kubernetes.Interface
	lease  types.NamespacedName
}

// Choice is the configuration to run with.
type Choice struct {
	*configfile.File
	// Rejected is why the candidate was refused, or nil if it was chosen.
	Rejected error

	candidate *Candidate
	next      Record
}

// Choose returns the candidate if it is acceptable, or else the recorded configuration. With no record, whatever loads is accepted.
func (c *Candidate) Choose(ctx context.Context) (*Choice, error) {
	if err := c.open(); err != nil {
		return nil, cmp.Or(c.fault, err)
	}
	record, err := c.readRecord(ctx)
	if err != nil {
		return nil, cmp.Or(c.fault, err)
	}
	choice := &Choice{File: c.file, Rejected: c.fault, candidate: c}
	if c.fault == nil && record != nil && !record.hasRun(c.data) {
		choice.Rejected = c.check(ctx, record)
	}
	if choice.Rejected != nil {
		if record == nil {
			return nil, choice.Rejected
		}
		if choice.File, err = configfile.Parse(record.Config); err != nil {
			return nil, choice.Rejected
		}
		klog.ErrorS(choice.Rejected, "The configuration is rejected. Running with the last one that was accepted")
	}
	choice.next = record.followedBy(choice.JSON)
	return choice, nil
}

// Check returns why the candidate would not take effect, or nil. Call it just before an upgrade.
func (c *Candidate) Check(ctx context.Context) error {
	if err := cmp.Or(c.open(), c.fault); err != nil {
		return cmp.Or(c.fault, err)
	}
	record, err := c.readRecord(ctx)
	if err != nil {
		return err
	}
	if record == nil {
		// Release 0.2.0 keeps no record. Its ConfigMap has the Lease's name, and is not changed yet.
		installed, err := c.configMap(ctx, c.lease.Name)
		if err != nil {
			return err
		}
		if text := installed.Data["config.yaml"]; text != "" {
			record = &Record{Config: []byte(text)}
		}
	}
	if record != nil && record.hasRun(c.data) {
		return nil
	}
	return c.check(ctx, record)
}

// open reads the file, and sets up the client and the Lease's name. From an invalid file it takes whichever of those settings it can.
func (c *Candidate) open() (err error) {
	if c.data, err = yamlfile.Read(c.Path); err != nil {
		return fmt.Errorf("reading the configuration: %w", err)
	}
	if c.file, err = configfile.Parse(c.data); err != nil {
		c.fault = fmt.Errorf("%s: %w", c.Path, err)
	}
	var said struct {
		ClientConnection struct{ Kubeconfig string }
		LeaderElection   struct{ ResourceName, ResourceNamespace string }
	}
	data, notYAML := yamlfile.ToJSON(c.data)
	// A field of the wrong type stays empty.
	_ = json.Unmarshal(data, &said)

	cluster := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: cmp.Or(said.ClientConnection.Kubeconfig, c.Kubeconfig)},
		&clientcmd.ConfigOverrides{ClusterInfo: clientcmdapi.Cluster{Server: c.Master}})
	connection, err := cluster.ClientConfig()
	if err != nil {
		return fmt.Errorf("no cluster to connect to: outside one, give --kubeconfig: %w", err)
	}
	c.lease = types.NamespacedName{
		Namespace: cmp.Or(said.LeaderElection.ResourceNamespace, metav1.NamespaceSystem),
		Name:      cmp.Or(said.LeaderElection.ResourceName, configfile.DefaultLease),
	}
	if own, _, _ := cluster.Namespace(); notYAML != nil {
		c.lease.Namespace = own
	}
	connection.QPS, connection.ContentType = -1, runtime.ContentTypeProtobuf
	c.client, err = kubernetes.NewForConfig(connection)
	return err
}

// readRecord reads the record from the status ConfigMap. It retries while the API server is down, unless the file has a fault to report.
func (c *Candidate) readRecord(ctx context.Context) (*Record, error) {
	var status *corev1.ConfigMap
	var last error
	if err := wait.PollUntilContextTimeout(ctx, 2*time.Second, serverPatience, true, func(ctx context.Context) (bool, error) {
		status, last = c.configMap(ctx, leaderview.Name(c.lease.Name))
		if last != nil && c.fault == nil {
			klog.InfoS("Waiting for the API server", "err", last)
		}
		return last == nil || c.fault != nil, nil
	}); err != nil || last != nil {
		return nil, cmp.Or(last, err)
	}
	return RecordIn(status), nil
}

// configMap reads a ConfigMap in the Lease's namespace. It returns an empty one if that is missing or forbidden.
func (c *Candidate) configMap(ctx context.Context, name string) (*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	found, err := c.client.CoreV1().ConfigMaps(c.lease.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return &corev1.ConfigMap{}, nil
	} else if err != nil {
		return nil, fmt.Errorf("reading ConfigMap %s/%s: %w", c.lease.Namespace, name, err)
	}
	return found, nil
}

// check tests a file that loads: a scheduler must build from it, and its newly required agents must match something.
// If running is nil, as at a first install, the agents are not checked, since they may be installed later.
func (c *Candidate) check(ctx context.Context, running *Record) error {
	if c.Builds != nil {
		if err := c.Builds(ctx); err != nil {
			return fmt.Errorf("%s: %w", c.Path, err)
		}
	}
	if running == nil {
		return nil
	}
	before, err := configfile.Parse(running.Config)
	if err != nil {
		before = &configfile.File{}
	}
	return checkNewAgents(ctx, c.client, before, c.file)
}

// RecordData returns what a leader adds to the status ConfigMap.
func (c *Choice) RecordData(leader string) map[string]string {
	record := c.next
	record.Leader = leader
	text, err := json.Marshal(record)
	if err != nil || len(record.Config) == 0 || len(text) > maxBytes {
		return nil
	}
	return map[string]string{recordKey: string(text)}
}

// PublishRejection says in the status ConfigMap why the candidate was refused, for kubectl daemongate.
func (c *Choice) PublishRejection(ctx context.Context) error {
	text, err := json.Marshal(rejection{digestOf(c.candidate.data), c.Rejected.Error()})
	if err != nil {
		return err
	}
	lease := c.candidate.lease
	return leaderview.Patch(ctx, c.candidate.client.CoreV1().ConfigMaps(lease.Namespace), leaderview.Name(lease.Name), map[string]string{rejectionKey: string(text)})
}
