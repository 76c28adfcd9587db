"""The analyses that ship with xhos. Each module here that defines one is found by itself.

An analysis can use the tasks of those with a lower ``order``. Summaries have 10, safe cuts 20 and
posteriors 30; whatever reads a posterior comes later, and whatever gathers verdicts from 85 on.
"""
