-- An opstats store of format version 1. Every later fl-client must open it; never regenerate it.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE collections (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        uri TEXT NOT NULL, example_count INTEGER NOT NULL, example_bytes INTEGER NOT NULL, first_access REAL NOT NULL,
        PRIMARY KEY (run, uri)) WITHOUT ROWID;
INSERT INTO "collections" VALUES(1,'app:/train',12,3400,1000.5);
CREATE TABLE contributions (
        population TEXT NOT NULL, task TEXT NOT NULL, time REAL NOT NULL, separation_index INTEGER,
        PRIMARY KEY (population, task)) WITHOUT ROWID;
INSERT INTO "contributions" VALUES('keyboards','emoji',950.0,3);
CREATE TABLE events (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        position INTEGER NOT NULL, kind INTEGER NOT NULL, time REAL NOT NULL,
        PRIMARY KEY (run, position)) WITHOUT ROWID;
INSERT INTO "events" VALUES(1,0,10,1000.0);
INSERT INTO "events" VALUES(1,1,37,1002.5);
CREATE TABLE history (complete_since REAL NOT NULL, device TEXT NOT NULL, contributions_since REAL NOT NULL);
INSERT INTO "history" VALUES(1000.0,'5f1d3c0a9b8e4d2f8a7c6b5e4d3c2b1a',900.0);
CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        population TEXT NOT NULL, session TEXT NOT NULL, task TEXT NOT NULL, round TEXT NOT NULL,
        outcome TEXT, error TEXT NOT NULL, last_active REAL NOT NULL, separation_index INTEGER);
INSERT INTO "runs" VALUES(1,'keyboards','s-1','next-word','7','INTERRUPTED','The run was aborted on request.',1002.5,4);
CREATE TABLE transfers (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE, position INTEGER NOT NULL,
        endpoint TEXT NOT NULL, bytes_downloaded INTEGER NOT NULL, bytes_uploaded INTEGER NOT NULL, seconds REAL,
        phase TEXT NOT NULL, PRIMARY KEY (run, position)) WITHOUT ROWID;
INSERT INTO "transfers" VALUES(1,0,'https://example.org',900,70,0.25,'checkin');
CREATE INDEX runs_by_age ON runs (last_active);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',1);
COMMIT;
