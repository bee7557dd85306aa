-- A claim's state may now also be 'left'. Renewals are not stored.

-- +goose Up
ALTER TABLE claims ADD COLUMN ttl_nanoseconds BIGINT NOT NULL DEFAULT 0; -- 0 for a claim without a lease
