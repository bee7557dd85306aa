-- What replicas on PostgreSQL need besides the tables that SQLite has too.

-- +goose Up
-- Because epoch is a key, a takeover waits for the commits that have checked it, and a renewal does not.
CREATE TABLE tgbroker_lease (
    epoch      BIGINT      NOT NULL PRIMARY KEY,
    holder     TEXT        NOT NULL,
    expires_at TIMESTAMPTZ NOT NULL
);
INSERT INTO tgbroker_lease VALUES (0, '', '-infinity');

CREATE TABLE tgbroker_last_commit (
    epoch   BIGINT NOT NULL,
    attempt BIGINT NOT NULL
);
INSERT INTO tgbroker_last_commit VALUES (0, 0);

-- tgbroker_fence ends every write. It refuses one from a deposed replica, and
-- one that the network has delayed until after its own retry.
-- +goose StatementBegin
CREATE FUNCTION tgbroker_fence(my_epoch BIGINT, my_attempt BIGINT) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM 1 FROM tgbroker_lease WHERE epoch = my_epoch FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'another replica has taken over' USING ERRCODE = 'TG001';
    END IF;
    UPDATE tgbroker_last_commit SET epoch = my_epoch, attempt = my_attempt WHERE (epoch, attempt) < (my_epoch, my_attempt);
    IF NOT FOUND THEN
        RAISE 'a later attempt has committed' USING ERRCODE = 'TG002';
    END IF;
END $$;
-- +goose StatementEnd
