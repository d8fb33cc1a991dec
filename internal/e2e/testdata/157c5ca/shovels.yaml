shovels:
  move:
    src-uri: ${BROKER}
    src-queue: from
    src-delete-after: queue-length
    src-prefetch-count: 10
    ack-mode: on-confirm
    reconnect-delay: 2
    dest-uri: ["${BROKER}"]
    dest-queue: to
    dest-publish-properties: {app_id: moved}
