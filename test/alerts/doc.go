// Package alerts tests deploy/alerts.yaml with promtool.
package alerts
