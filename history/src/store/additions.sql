-- Tables that a history of format 1 may lack. Releases that do not know them leave them alone, so runs may lack their rows too.
CREATE TABLE IF NOT EXISTS accounts (
    run INTEGER PRIMARY KEY REFERENCES runs, disturbance JSON_TEXT, paused_ns INT, load JSON_TEXT, account JSON_TEXT,
    peak_memory_bytes INT, read_bytes INT, written_bytes INT, thread_efficiency REAL);
CREATE TABLE IF NOT EXISTS failed_builds (
    sweep TEXT NOT NULL, after_night INT NOT NULL, started TEXT NOT NULL, git_commit TEXT, dirty BOOLEAN, failure TEXT NOT NULL);
