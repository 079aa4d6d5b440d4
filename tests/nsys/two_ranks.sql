-- An export of two ranks in one file, made up from the schema in the Nsight Systems user guide, since
-- no public export has the MPI tables. Pid 20 is rank 0, pid 10 is rank 1, and pid 30 is their launcher.
-- Handle 1 is the world. Handle 2 has the ranks in reverse order.
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
INSERT INTO StringIds VALUES (1, 'MPI_Init'), (2, 'MPI_Send'), (3, 'MPI_Irecv'), (4, 'MPI_Waitall'),
    (5, 'MPI_Allreduce'), (6, 'MPI_Finalize'), (7, 'halo');
CREATE TABLE MPI_RANKS (globalTid, rank);
INSERT INTO MPI_RANKS VALUES (20 << 24 | 20, 0), (10 << 24 | 10, 1);
CREATE TABLE MPI_COMMUNICATORS (rank, timestamp, commHandle, parentHandle, localRank, size, groupRoot, groupRootUid);
INSERT INTO MPI_COMMUNICATORS VALUES (0, 50, 2, 1, 1, 2, 1, 1), (1, 50, 2, 1, 0, 2, 1, 1);
CREATE TABLE MPI_OTHER_EVENTS (start, end, globalTid, textId);
INSERT INTO MPI_OTHER_EVENTS VALUES (0, 10, 20 << 24 | 20, 1), (0, 10, 10 << 24 | 10, 1),
    (1000, 1010, 20 << 24 | 20, 6), (1000, 1010, 10 << 24 | 10, 6);
CREATE TABLE MPI_P2P_EVENTS (start, end, globalTid, textId, commHandle, tag, remoteRank, size, requestHandle);
INSERT INTO MPI_P2P_EVENTS VALUES
    (100, 110, 10 << 24 | 10, 3, 1, 7, 0, 64, 501), (110, 120, 10 << 24 | 10, 3, 2, 7, 1, 32, 502),
    (400, 410, 20 << 24 | 20, 2, 2, 7, 0, 32, NULL), (500, 510, 20 << 24 | 20, 2, 1, 7, 1, 64, NULL);
CREATE TABLE MPI_START_WAIT_EVENTS (start, end, globalTid, textId, requestHandle);
INSERT INTO MPI_START_WAIT_EVENTS VALUES (200, 520, 10 << 24 | 10, 4, 501), (200, 520, 10 << 24 | 10, 4, 502);
CREATE TABLE MPI_COLLECTIVES_EVENTS (start, end, globalTid, textId, commHandle, rootRank, size, recvSize, requestHandle);
INSERT INTO MPI_COLLECTIVES_EVENTS VALUES
    (600, 910, 10 << 24 | 10, 5, 1, NULL, 8, 8, NULL), (900, 910, 20 << 24 | 20, 5, 1, NULL, 8, 8, NULL);
CREATE TABLE NVTX_EVENTS (start, end, eventType, text, globalTid, textId, domainId);
INSERT INTO NVTX_EVENTS VALUES (11, NULL, 75, 'solver', 20 << 24 | 20, NULL, 1),
    (20, 390, 60, NULL, 20 << 24 | 21, 7, 1), (30, NULL, 34, 'here', 20 << 24 | 20, NULL, 0),
    (40, 45, 59, 'aten::mm, seq = 3, op_id = 9', 20 << 24 | 20, NULL, 0),
    (950, NULL, 59, 'never closed', 20 << 24 | 20, NULL, 0), (0, 2000, 59, 'launch', 30 << 24 | 30, NULL, 0);
CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end, deviceId, streamId, correlationId, globalPid, graphId);
INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (130, 190, 0, 7, 1, 10 << 24, 4);
