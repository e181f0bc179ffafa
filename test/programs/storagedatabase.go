package programs

// PostgreSQL finds its own files and its other programs beside itself, so it is used through Root.
func init() {
	bundles = append(bundles, bundle{name: "postgresql", conda: []string{"postgresql=18"}})
}
