"""Counts each failure against what may have caused it: a pool's recipe, an offering, a computer or a job."""
