-- A catalogue of format 2. Every later release must open it, so this file never changes.
BEGIN TRANSACTION;
CREATE TABLE checkpoints (
    series TEXT REFERENCES series, number INTEGER, deleted REAL, body BLOB, PRIMARY KEY (series, number));
INSERT INTO "checkpoints" VALUES('k1',1,NULL,CAST('
  {"series":"k1","number":1,"epoch":1,"time":5.0,"volumes":["c1-0","c1-1"],
  "stores":[["store1","store2"],["store2"]],"ranked":true,"reason":"save","state":"good","detail":"","label":"",
  "origin":"","minor":false,"pinned":false,"deleted":null,"shape":{},"cost":0.0,"size":null,"files":null,
  "changed":null,"verified":null,"verify_seconds":0.0,"unverified":[],"mending":false,"unsealed":false,"sent":4096}' AS BLOB));
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT, series TEXT REFERENCES series ON DELETE CASCADE, untold INTEGER, body BLOB);
INSERT INTO "events" VALUES(1,'k1',1,CAST('
  {"series":"k1","epoch":2,"time":1798893309.8593686,"kind":"held","text":"no path","audience":"owner","probe":null,"id":0}' AS BLOB));
CREATE TABLE exports (volume TEXT PRIMARY KEY, body BLOB);
INSERT INTO "exports" VALUES('r2-0',CAST('
  {"pool":"safe","series":"k1","volume":"r2-0","uuid":"u","nodes":["n1"],"size":1073741824,"boot":"b","broken":"","stopped":false}' AS BLOB));
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE followers (
    series TEXT, store TEXT, sent INTEGER DEFAULT 0, doubt INTEGER DEFAULT 0, term INTEGER DEFAULT 0,
    PRIMARY KEY (series, store));
INSERT INTO "followers" VALUES('k1','store2',-1,0,0);
CREATE TABLE garbage (pool TEXT, volume TEXT, PRIMARY KEY (pool, volume));
CREATE TABLE jobs (label TEXT, series TEXT REFERENCES series ON DELETE CASCADE, PRIMARY KEY (label, series));
INSERT INTO "jobs" VALUES('812_7','k1');
CREATE TABLE mistagged (series TEXT PRIMARY KEY REFERENCES series ON DELETE CASCADE);
CREATE TABLE pending (pool TEXT, volume TEXT, body BLOB, PRIMARY KEY (pool, volume));
INSERT INTO "pending" VALUES('safe','x',CAST('{"pool":"safe","volume":"x","home":"store2","series":"k2","base":"y","offset":65536}' AS BLOB));
CREATE TABLE runs (
    series TEXT REFERENCES series ON DELETE CASCADE, epoch INTEGER, body BLOB, PRIMARY KEY (series, epoch));
INSERT INTO "runs" VALUES('k1',2,CAST('
  {"epoch":2,"job":"812_7","restarts":1,"partition":"main","nodes":["n1","n2"],"volumes":[{"name":"r2-0",
  "uuid":"u","node":"n1","store":"store1"},{"name":"r2-1","uuid":"v","node":"n2","store":"store2"}],
  "peers":[{"name":"p0","uuid":"w","node":"","store":"store1"}],"started":9.0,"launched":0.0,"state":"live",
  "restored":null,"restored_ref":"","restored_time":0.0,"attached":null,"hosts":{"n1":["192.0.2.21"]},
  "ended":null,"failed":false,"stopped":"","verdict":null,"last_checkpoint":null,"signalled":[]}' AS BLOB));
CREATE TABLE series (
    key TEXT PRIMARY KEY, uid INTEGER, name TEXT, identity TEXT, state TEXT, ended REAL, due REAL, body BLOB, home TEXT, revision INTEGER DEFAULT 0, pool TEXT, account TEXT DEFAULT '', footprint INTEGER DEFAULT 0);
INSERT INTO "series" VALUES('k1',1001,'my-model','1001.820.ab','active',NULL,NULL,CAST('
  {"key":"k1","claim":{"token":"ab","job":820,"label":"812_7","uid":1001,"gid":100},"options":{"pool":"safe",
  "size":1073741824,"keep":{"last":1,"every":null},"expire":86400,"size_fixed":false,"when":null,"marker":"",
  "ignore":[],"signal":null,"every":null,"verify":"","partitions":null,"continues":0,"retries":0,
  "name":"my-model","source":null,"copy_to":"","layout":"per-node","account":"physics"},"created":0.0,
  "size":1073741824,"home":"store1","deputy":"store2","term":3,"successions":[[3,1,1]],"state":"active",
  "run":{"epoch":2,"job":"812_7","restarts":1,"partition":"main","nodes":["n1","n2"],"volumes":[{"name":"r2-0",
  "uuid":"u","node":"n1","store":"store1"},{"name":"r2-1","uuid":"v","node":"n2","store":"store2"}],
  "peers":[{"name":"p0","uuid":"w","node":"","store":"store1"}],"started":9.0,"launched":0.0,"state":"live",
  "restored":null,"restored_ref":"","restored_time":0.0,"attached":null,"hosts":{"n1":["192.0.2.21"]},
  "ended":null,"failed":false,"stopped":"","verdict":null,"last_checkpoint":null,"signalled":[]},"numbered":2,
  "fruitful_epoch":0,"saves":false,"detour":{"partitions":[],"excluded":[],"home":[],"terms":null,"boost":0},
  "progress":{"continued":0,"retried":0,"requeued_epoch":0,"stopped_epoch":0},"outcome":"","ended":null,
  "expires":null,"extension":0,"expiry_announced":false,"copy_due":false,"footprint":8192,"measured":0}' AS BLOB),'store1',3,'safe','physics',8192);
CREATE TABLE strays (series TEXT REFERENCES series ON DELETE CASCADE, body BLOB);
INSERT INTO "strays" VALUES('k1',CAST('
  {"series":"k1","number":2,"epoch":1,"time":5,"volumes":["c2"],"stores":[["store1"]],"ranked":false,
  "reason":"save","state":"checking","detail":"","label":"","origin":"","minor":false,"pinned":false,
  "deleted":null,"shape":{},"cost":0,"size":null,"files":null,"changed":null,"verified":null,"verify_seconds":0,"unverified":[],"mending":false,"unsealed":false,"sent":0}' AS BLOB));
CREATE TABLE untidy (series TEXT PRIMARY KEY REFERENCES series ON DELETE CASCADE);
INSERT INTO "untidy" VALUES('k1');
CREATE INDEX series_of_user ON series (uid, name);
CREATE INDEX series_of_job ON series (identity);
CREATE INDEX series_by_state ON series (state, due);
CREATE INDEX jobs_of_series ON jobs (series);
CREATE INDEX events_of_series ON events (series);
CREATE INDEX events_untold ON events (untold) WHERE untold;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',1);
PRAGMA user_version = 2;
COMMIT;
