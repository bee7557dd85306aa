-- A released migration is never edited: every later release opens the files it made.
-- Times are RFC 3339 in UTC with nine decimals, so they sort as text. Absent text is ''.

-- +goose Up
CREATE TABLE groups (
    arn             TEXT    NOT NULL PRIMARY KEY,
    target_type     TEXT    NOT NULL,
    protocol        TEXT    NOT NULL,
    port            INTEGER NOT NULL,
    vpc_id          TEXT    NOT NULL,
    ip_address_type TEXT    NOT NULL
);

CREATE TABLE targets (
    group_arn               TEXT    NOT NULL REFERENCES groups (arn),
    target_id               TEXT    NOT NULL,
    port                    INTEGER NOT NULL, -- 0 for a Lambda function
    asked_zone              TEXT    NOT NULL,
    asked_quic_server_id    TEXT    NOT NULL,
    accepted_zone           TEXT    NOT NULL,
    accepted_quic_server_id TEXT    NOT NULL,
    placed                  BOOLEAN NOT NULL, -- the broker owes a removal once no claim is live
    writing                 BOOLEAN NOT NULL, -- a write to AWS has no recorded outcome
    doubt_until             TEXT,             -- until when an unanswered write might land
    PRIMARY KEY (group_arn, target_id, port)
);

CREATE TABLE claims (
    group_arn      TEXT    NOT NULL,
    target_id      TEXT    NOT NULL,
    port           INTEGER NOT NULL,
    ordinal        INTEGER NOT NULL, -- order within the target, oldest first
    principal      TEXT    NOT NULL,
    pod_name       TEXT    NOT NULL,
    pod_uid        TEXT    NOT NULL,
    namespace      TEXT    NOT NULL,
    source_address TEXT    NOT NULL,
    instance       TEXT    NOT NULL,
    state          TEXT    NOT NULL, -- pending, held or releasing
    created_at     TEXT,
    note           TEXT    NOT NULL,
    evicted_by     TEXT    NOT NULL,
    eviction_note  TEXT    NOT NULL,
    PRIMARY KEY (group_arn, target_id, port, ordinal),
    FOREIGN KEY (group_arn, target_id, port) REFERENCES targets (group_arn, target_id, port)
);
