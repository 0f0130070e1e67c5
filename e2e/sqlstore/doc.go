// Package sqlstore takes examples/sqlstore out of the checkout, as an adapter's author
// would, and runs its kits and its own binary there.
package sqlstore
