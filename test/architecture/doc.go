// Package architecture tests the rules that keep picket's parts apart.
package architecture
