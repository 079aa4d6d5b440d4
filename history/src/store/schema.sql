-- Format 1. Any change to this file is a new format, and needs a step that brings older histories up to it.
CREATE TABLE nights (
    id INTEGER PRIMARY KEY, sweep TEXT NOT NULL, number INT NOT NULL, started TEXT NOT NULL,
    git_commit TEXT, dirty BOOLEAN, criteria JSON_TEXT NOT NULL,
    UNIQUE (sweep, number));
CREATE TABLE points (
    id INTEGER PRIMARY KEY, sweep TEXT NOT NULL, parameters JSON_TEXT NOT NULL, label TEXT NOT NULL,
    UNIQUE (sweep, parameters));
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, night INT NOT NULL REFERENCES nights, point INT NOT NULL REFERENCES points,
    repeat INT NOT NULL, definition TEXT NOT NULL, failure TEXT, attempts INT NOT NULL, path TEXT,
    launch_ns INT, wall_ns INT, window_ns INT, useful_ns INT, ranks INT, nodes JSON_TEXT NOT NULL,
    gpu TEXT, driver TEXT, mpi TEXT,
    parallel REAL, load_balance REAL, communication REAL, serialisation REAL, transfer REAL,
    UNIQUE (point, night, repeat));
CREATE INDEX runs_by_night ON runs (night);
CREATE TABLE figures (
    run INT NOT NULL REFERENCES runs, name TEXT NOT NULL, value REAL NOT NULL, better TEXT,
    PRIMARY KEY (run, name)) WITHOUT ROWID;
CREATE TABLE run_ranks (run INTEGER PRIMARY KEY REFERENCES runs, ranks JSON_TEXT NOT NULL);
CREATE TABLE parts (
    run INT NOT NULL REFERENCES runs, kind TEXT NOT NULL, name TEXT NOT NULL, calls INT,
    total_ns INT NOT NULL, by_rank JSON_TEXT NOT NULL);
CREATE INDEX parts_by_run ON parts (run);
CREATE TABLE verdicts (
    night INT NOT NULL REFERENCES nights, point INT NOT NULL REFERENCES points, verdict TEXT NOT NULL,
    measure TEXT, change REAL, low REAL, high REAL, text TEXT, since_night INT, previous_night INT,
    PRIMARY KEY (night, point));
CREATE TABLE acceptances (
    point INT NOT NULL REFERENCES points, measure TEXT NOT NULL, from_night INT NOT NULL,
    on_night INT NOT NULL, accepted TEXT NOT NULL);
