ALTER TABLE tokens
    ADD origin text NOT NULL DEFAULT 'created' CHECK (origin IN ('created', 'sign_on', 'login')),
    ADD expires_at timestamptz,
    ADD last_used_at timestamptz;

ALTER TABLE jobs
    ADD labels jsonb NOT NULL DEFAULT '{}',
    ADD trace jsonb;

-- Of the certificate with which it speaks TLS at its data_url.
ALTER TABLE executors ADD fingerprint text;

-- It outlives jobs and groups, so it refers to neither. A pool's paid time is in the row without owner or labels.
CREATE TABLE usage (
    hour timestamptz NOT NULL,
    group_id bigint NOT NULL,
    pool text NOT NULL,
    owner text NOT NULL,
    -- The labels themselves may be too long for an index.
    labels_hash bytea NOT NULL,
    labels jsonb NOT NULL,
    group_name text COLLATE "C" NOT NULL,
    -- In microseconds of a slot.
    worked bigint NOT NULL,
    paid bigint NOT NULL,
    cost double precision,
    PRIMARY KEY (hour, group_id, pool, owner, labels_hash)
) WITH (fillfactor = 70);

CREATE TABLE webhooks (
    id uuid PRIMARY KEY,
    name text NOT NULL UNIQUE,
    url text NOT NULL,
    -- An empty list means all.
    groups text[] NOT NULL,
    kinds text[] NOT NULL,
    created_at timestamptz NOT NULL DEFAULT slackwater_now(),
    error text
);

CREATE TABLE deliveries (
    -- No foreign key, which could fail a group's transaction when a webhook is deleted meanwhile.
    webhook_id uuid NOT NULL,
    event_id bigint NOT NULL,
    -- Random, since a restore may use an event's id again, and a receiver would take that for a repeat.
    id uuid NOT NULL DEFAULT gen_random_uuid(),
    -- A copy, since history may be shorter than an outage of the receiver.
    event jsonb NOT NULL,
    state text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'failed')),
    tries integer NOT NULL DEFAULT 0,
    queued_at timestamptz NOT NULL,
    tried_at timestamptz,
    next_try_at timestamptz,
    status integer,
    error text,
    PRIMARY KEY (webhook_id, event_id),
    CHECK ((state = 'pending') = (next_try_at IS NOT NULL))
);
CREATE INDEX deliveries_due ON deliveries (webhook_id, next_try_at) WHERE state = 'pending';
CREATE INDEX deliveries_by_state ON deliveries (webhook_id, state, queued_at);

-- A trigger, so that no statement can add an event without its deliveries.
CREATE FUNCTION queue_deliveries() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO deliveries (webhook_id, event_id, queued_at, next_try_at, event)
    SELECT webhooks.id, added.id, at, at, jsonb_build_object(
        'id', added.id, 'at', at, 'kind', kind, 'actor', actor, 'message', message, 'group', groups.name,
        'executor', executor_id, 'job', job_id, 'dataset', dataset_id
    )
    FROM added LEFT JOIN groups ON groups.id = group_id
    JOIN webhooks ON (kinds = '{}' OR kind = ANY(kinds)) AND (webhooks.groups = '{}' OR groups.name = ANY(webhooks.groups));
    RETURN NULL;
END
$$;
CREATE TRIGGER queue_deliveries AFTER INSERT ON events REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION queue_deliveries();
