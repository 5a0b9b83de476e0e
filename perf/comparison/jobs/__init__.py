"""Measurements of work other than a steady load, by name."""

from . import commits, compaction, files, group, partitions, quota, scrape, transactions

JOBS = {
    "commits": commits.JOB,
    "compaction": compaction.JOB,
    "files": files.JOB,
    "group": group.JOB,
    "partitions": partitions.JOB,
    "quota": quota.JOB,
    "scrape": scrape.JOB,
    "transactions": transactions.JOB,
}
