package feature

import "k8s.io/component-base/metrics"

// Labels are the values of a gauge's labels, of which it may have one or two.
type Labels [2]string

// Gauge serves only the series that it was last given.
type Gauge struct {
	*metrics.GaugeVec
	labels int
	served map[Labels]float64
}

// NewGauge returns a Gauge, which the caller must register.
func NewGauge(name, help string, labels ...string) *Gauge {
	return &Gauge{GaugeVec: metrics.NewGaugeVec(&metrics.GaugeOpts{Name: name, Help: help}, labels), labels: len(labels)}
}

// Serve replaces all series.
func (g *Gauge) Serve(series map[Labels]float64) {
	for labels, value := range series {
		g.WithLabelValues(labels[:g.labels]...).Set(value)
	}
	for labels := range g.served {
		if _, stays := series[labels]; !stays {
			g.DeleteLabelValues(labels[:g.labels]...)
		}
	}
	g.served = series
}
