package core

import "slices"

// Sets of pods are short slices. These functions never modify their arguments,
// and return the first one itself when it is the answer.

func subset(a, b []PodUID) bool {
	return !slices.ContainsFunc(a, func(uid PodUID) bool { return !slices.Contains(b, uid) })
}

func intersect(a, b []PodUID) []PodUID {
	if subset(a, b) {
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), func(uid PodUID) bool { return !slices.Contains(b, uid) })
}

func without(a, b []PodUID) []PodUID {
	inB := func(uid PodUID) bool { return slices.Contains(b, uid) }
	if !slices.ContainsFunc(a, inB) {
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), inB)
}

func union(a, b []PodUID) []PodUID {
	if subset(b, a) {
		return a
	}
	both := slices.Concat(a, b)
	slices.Sort(both)
	return slices.Compact(both)
}
