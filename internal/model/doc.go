// Package model holds the vocabulary that the broker's packages share: groups,
// targets, callers, claims and errors. It imports only the standard library.
//
// The Parse functions are the way in for outside text. What they return is
// canonical, so values can be compared with == and used as map keys.
package model
