package prepull

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/daemongate/daemongate/internal/install/puller"
)

var (
	imagesTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "daemongate_prepull_images_total",
		Help: "Images that a warming node was asked to pull, by outcome: pulled, failed, abandoned, or refused by the API server.",
	}, []string{"outcome"})
	requestErrors = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "daemongate_prepull_request_errors_total",
		Help: "Requests to create or delete a puller that failed, and are tried again later.",
	}, []string{"verb"})
	pullersNow = metrics.NewGauge(&metrics.GaugeOpts{Name: "daemongate_prepull_pods", Help: "Puller pods that exist now."})

	registerMetrics = sync.OnceFunc(func() {
		legacyregistry.MustRegister(imagesTotal, requestErrors, pullersNow)
		requestErrors.WithLabelValues("create")
		requestErrors.WithLabelValues("delete")
		for _, o := range []outcome{pulled, failed, abandoned, refused} {
			imagesTotal.WithLabelValues(string(o))
		}
	})
)

func countImages(results outcomes) {
	for _, o := range results {
		imagesTotal.WithLabelValues(string(o)).Inc()
	}
}

// actionOf returns an event action that is unique to the puller. The recorder merges events that differ in their note alone.
func actionOf(pod *corev1.Pod) string { return "Pull/" + string(pod.UID) }

func (p *Prepuller) reportStart(node *corev1.Node, pod *corev1.Pod, images []string) {
	p.Logger.V(2).Info("Pulling images early", "node", node.Name, "images", images)
	p.Recorder.Eventf(node, nil, corev1.EventTypeNormal, puller.Started, actionOf(pod), "%.1000s", strings.Join(images, ", "))
}

func (p *Prepuller) reportEnd(node *corev1.Node, pod *corev1.Pod, results outcomes) {
	var texts []string
	for _, image := range slices.Sorted(maps.Keys(results)) {
		texts = append(texts, fmt.Sprintf("%s %s", image, results[image]))
	}
	p.Recorder.Eventf(node, nil, corev1.EventTypeNormal, puller.Finished, actionOf(pod), "%.1000s", strings.Join(texts, ", "))
}

func (p *Prepuller) reportRefusal(node *corev1.Node, images []string, err error) {
	imagesTotal.WithLabelValues(string(refused)).Add(float64(len(images)))
	p.Logger.Info("Cannot create a puller, so pods pull their own images", "node", node.Name, "err", err)
	p.Recorder.Eventf(node, nil, corev1.EventTypeWarning, "PrepullRefused", "Pull", "%.1000s", err.Error())
}
