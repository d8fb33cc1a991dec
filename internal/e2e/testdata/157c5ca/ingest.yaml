URI: ${BROKER}
connection-name: importer
heartbeat: 10
sources:
  - &source
    queue: users
    table: people
    prefetch_count: 50
    on_bad_message: stop
    declare: {mode: missing, queue: {type: quorum, delivery_limit: 5}}
    schema: {id: bigint, tags: "array<string>", address: {zip: int}}
  - <<: *source
    queue: ${OTHER:-guests}
    schema: id bigint
deduplicate: message-id
window_file: ${WINDOW}
publish: {queue: users, id_field: id, confirm: batch, expiration: 10m, declare: {queue: {type: quorum, delivery_limit: 5}}}
