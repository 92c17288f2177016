-- A row is here from before the object's first byte until after its deletion.
CREATE TABLE objects (
    id uuid PRIMARY KEY,
    group_id bigint NOT NULL,
    dataset_id text COLLATE "C" NOT NULL,
    -- Of its first partition, and in the end of the last to leave it.
    index integer NOT NULL,
    store text NOT NULL,
    state text NOT NULL CHECK (state IN ('writing', 'stored', 'deleting')),
    source uuid,
    bytes bigint NOT NULL CHECK (bytes >= 0),
    host_id uuid NOT NULL,
    lease_ends_at timestamptz
);
CREATE INDEX objects_by_dataset ON objects (dataset_id, index);
CREATE INDEX objects_by_group ON objects (group_id) INCLUDE (bytes, state);

-- The place of a partition in an object.
CREATE TABLE pieces (
    dataset_id text COLLATE "C" NOT NULL,
    index integer NOT NULL,
    object_id uuid NOT NULL,
    first_byte bigint NOT NULL,
    version uuid,
    bytes bigint NOT NULL CHECK (bytes >= 0),
    sha256 text,
    is_confirmed boolean NOT NULL,
    PRIMARY KEY (dataset_id, index)
);

ALTER TABLE datasets ADD stored integer NOT NULL DEFAULT 0;

-- Replicas with the same value share the store `local`.
ALTER TABLE replicas ADD local_store uuid;
