"""Measurements of a broker's work other than moving records, by name."""

from . import commits, compaction, group, partitions

JOBS = {
    "commits": commits.JOB,
    "compaction": compaction.JOB,
    "group": group.JOB,
    "partitions": partitions.JOB,
}
