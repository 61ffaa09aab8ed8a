# A broker, a worker and a MongoDB of one member, for trying Keylane out. See docs/compose.md.
name: keylane

x-keylane: &keylane
  build: .
  restart: unless-stopped
  # Requests get 15 s to end, and the last commits 5 s.
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    mongodb: {condition: service_healthy}

x-database: &database
  MONGODB_URI: mongodb://mongodb:27017/keylane?replicaSet=keylane

services:
  broker:
    <<: *keylane
    command: [broker]
    environment:
      <<: *database
      KEYLANE_LISTEN: 0.0.0.0:7700
      KEYLANE_ADVERTISE: broker:7700
      KEYLANE_ADMIN_TOKEN_FILE: /var/lib/keylane/admin-token
      KEYLANE_SQS_KEY_FILE: /var/lib/keylane/sqs-key
    ports: ["127.0.0.1:7700:7700"]
    networks: [default, database]
    volumes: ["admin-token:/var/lib/keylane"]

  worker:
    <<: *keylane
    command: [worker]
    environment:
      <<: *database
      KEYLANE_LISTEN: 0.0.0.0:7700
    networks: [database]

  mongodb:
    image: docker.io/library/mongo:8.0
    restart: unless-stopped
    environment:
      # The image sets 0, for TCMalloc's per-CPU caches. With those, mongod exits at start on Linux 6.19 and later.
      GLIBC_TUNABLES: glibc.pthread.rseq=1
    command:
      - mongod
      - --replSet=keylane
      - --dbpath=/data/db
      - --bind_ip=0.0.0.0
      - --port=27017
      - --nounixsocket
      - --quiet
      - --wiredTigerCacheSizeGB=0.5
      - --oplogSize=990
      # There is no other member for clients to move to.
      - --setParameter=shutdownTimeoutMillisForSignaledShutdown=0
    # The first check makes the replica set. A check passes once the member is its primary.
    healthcheck:
      test:
        - CMD
        - mongosh
        - --quiet
        - --host=127.0.0.1
        - --port=27017
        - --eval
        - |
          const {setName, isWritablePrimary} = db.hello();
          if (!setName) rs.initiate({"_id": "keylane", "members": [{"_id": 0, "host": "mongodb:27017"}]});
          quit(isWritablePrimary ? 0 : 1);
      start_period: 2m
      start_interval: 2s
      interval: 1m
    networks: [database]
    volumes: ["mongodb:/data/db"]

networks:
  # MongoDB has no password here, so other containers are kept off its network.
  database: {internal: true}

volumes:
  admin-token:
  mongodb:
