"""The steps of a pass, grouped by concern. `nodeward.core.decide` gives their order. No group imports another."""
