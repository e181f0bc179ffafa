// Package deploy holds the number of the release that this folder's chart, manifest
// and packages install. The binary imports it, so it must import nothing.
package deploy

// Version is picket's release. After changing it, run `make manifest`, which
// writes it into the chart and the manifest.
const Version = "0.3.0"
