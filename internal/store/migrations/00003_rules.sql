-- +goose Up
CREATE TABLE rules (
    mark           TEXT    NOT NULL PRIMARY KEY, -- the value of the rule's tag, if the broker created it
    account        TEXT    NOT NULL,
    region         TEXT    NOT NULL,
    security_group TEXT    NOT NULL,
    source         TEXT    NOT NULL,
    protocol       TEXT    NOT NULL,
    from_port      INTEGER NOT NULL,
    to_port        INTEGER NOT NULL,
    doubt_until    TEXT,                         -- until when a read might miss a change
    revoking       TEXT    NOT NULL,             -- the id of the last rule that the broker asked to remove
    UNIQUE (account, region, security_group, source, protocol, from_port, to_port)
);

CREATE TABLE rule_claims (
    mark            TEXT    NOT NULL REFERENCES rules (mark),
    ordinal         INTEGER NOT NULL,
    group_arn       TEXT    NOT NULL,
    principal       TEXT    NOT NULL,
    pod_name        TEXT    NOT NULL,
    pod_uid         TEXT    NOT NULL,
    namespace       TEXT    NOT NULL,
    source_address  TEXT    NOT NULL,
    instance        TEXT    NOT NULL,
    state           TEXT    NOT NULL, -- pending, held, or releasing while the group's targets may need the rule
    created_at      TEXT,
    note            TEXT    NOT NULL,
    ttl_nanoseconds BIGINT  NOT NULL,
    PRIMARY KEY (mark, ordinal)
);
