-- A catalogue of format 1. Every later release must open it, so this file never changes.
BEGIN;
CREATE TABLE series (
    key TEXT PRIMARY KEY, uid INTEGER, name TEXT, identity TEXT, state TEXT, ended REAL, due REAL, body BLOB);
CREATE INDEX series_of_user ON series (uid, name);
CREATE INDEX series_of_job ON series (identity);
CREATE INDEX series_by_state ON series (state, due);
CREATE TABLE jobs (label TEXT, series TEXT REFERENCES series ON DELETE CASCADE, PRIMARY KEY (label, series));
CREATE INDEX jobs_of_series ON jobs (series);
CREATE TABLE runs (
    series TEXT REFERENCES series ON DELETE CASCADE, epoch INTEGER, body BLOB, PRIMARY KEY (series, epoch));
CREATE TABLE checkpoints (
    series TEXT REFERENCES series, number INTEGER, deleted REAL, body BLOB, PRIMARY KEY (series, number));
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, series TEXT REFERENCES series ON DELETE CASCADE, untold INTEGER, body BLOB);
CREATE INDEX events_of_series ON events (series);
CREATE INDEX events_untold ON events (untold) WHERE untold;
CREATE TABLE untidy (series TEXT PRIMARY KEY REFERENCES series ON DELETE CASCADE);
CREATE TABLE mistagged (series TEXT PRIMARY KEY REFERENCES series ON DELETE CASCADE);
CREATE TABLE garbage (pool TEXT, volume TEXT, PRIMARY KEY (pool, volume));
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);

INSERT INTO series VALUES ('k1', 1001, 'my-model', '1001.820.ab', 'ended', 2000.0, 3000.0, CAST('{
  "key": "k1",
  "claim": {"token": "ab", "job": 820, "label": "812_7", "uid": 1001, "gid": 100},
  "options": {"pool": "fast", "size": 1073741824, "keep": {"last": 2, "every": 21600}, "expire": 2000,
    "size_fixed": true, "when": "marker", "marker": "DONE", "ignore": ["tmp"],
    "signal": {"name": "USR1", "batch": true, "lead": 60}, "every": 600, "verify": "true", "partitions": ["spare"],
    "continues": 1, "retries": 2, "name": "my-model", "source": {"series": "700", "number": 3}, "copy_to": "/data"},
  "created": 1000.0, "size": 1073741824, "state": "ended",
  "run": {"epoch": 1, "job": "812_7", "restarts": 0, "partition": "main",
    "volumes": [{"name": "k1-r1", "uuid": "u", "node": "n1"}], "started": 1000.0, "boot": "b", "state": "closed"},
  "numbered": 1, "fruitful_epoch": 1, "saves": true,
  "detour": {"partitions": ["spare"], "excluded": ["n3"], "home": ["main"], "boost": 5,
    "terms": {"qos": "high", "gres": null, "constraint": null, "minutes": 60, "reservation": null}},
  "progress": {"continued": 1, "retried": 0, "requeued_epoch": 1, "stopped_epoch": 0},
  "outcome": "COMPLETED", "ended": 2000.0, "expires": 4000.0, "extension": 0, "expiry_announced": false,
  "copy_due": false
}' AS BLOB));
INSERT INTO jobs VALUES ('812_7', 'k1');
INSERT INTO runs VALUES ('k1', 1, CAST('{
  "epoch": 1, "job": "812_7", "restarts": 0, "partition": "main",
  "volumes": [{"name": "k1-r1", "uuid": "u", "node": "n1"}], "started": 1000.0, "boot": "b", "state": "closed",
  "restored": 0, "restored_ref": "700@3", "restored_time": 900.0, "attached": 1001.0, "addresses": ["192.0.2.21"],
  "ended": 2000.0, "failed": false, "last_checkpoint": 1500.0, "signalled": ["schedule 1"],
  "verdict": {"kind": "minor", "detail": "", "shape": {"DONE": [1, 0]}, "io_failed": false}
}' AS BLOB));
INSERT INTO checkpoints VALUES ('k1', 1, NULL, CAST('{
  "series": "k1", "number": 1, "epoch": 1, "time": 1500.0, "volumes": ["k1-c1"], "reason": "save", "state": "good",
  "detail": "", "label": "best", "origin": "", "minor": false, "pinned": true, "deleted": null,
  "shape": {"shard-#.pt": [4, 4096]}, "cost": 0.5, "size": 4096, "files": 4, "changed": 1024, "verified": 1600.0,
  "verify_seconds": 0.25
}' AS BLOB));
INSERT INTO events VALUES (1, 'k1', 1, CAST('{
  "series": "k1", "epoch": 1, "time": 1700.0, "kind": "probe", "text": "n3 failed", "audience": "owner", "id": 0,
  "probe": {"node": "n3", "store": "store1", "dead_fabrics": ["a"],
    "stages": [{"name": "connect", "seconds": 1.5, "error": "timed out"}]}
}' AS BLOB));
INSERT INTO garbage VALUES ('fast', 'k1-r1');
PRAGMA user_version = 1;
COMMIT;
