package com.example.freight;

import com.example.freight.Shipment.Parcel;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

final class Tariff {
  private static final int LONGEST_SIDE = 1200;

  private final Map<String, Integer> baseCents = new HashMap<>();

  Tariff() {
    baseCents.put("home", 400);
    baseCents.put("abroad", 900);
  }

  int quote(Shipment shipment) {
    String zone = Zones.of(shipment.country);
    int freight = freight(shipment); // marker: entry
    int cents = baseCents.get(zone) + freight;
    return cents; // marker: every-request
  }

  private int freight(Shipment shipment) {
    int cents = 0; // marker: callee
    for (Parcel parcel : shipment.parcels) {
      int grams = isBulky(parcel) ? Freight.billedGrams(parcel) : parcel.grams;
      if (grams <= 0) {
        throw new IllegalStateException("cannot bill " + grams + " grams"); // marker: fails
      }
      cents += grams / 10;
    }
    return cents;
  }

  private static boolean isBulky(Parcel parcel) {
    return Arrays.stream(parcel.millimetres)
        .anyMatch(
            side -> {
              return side > LONGEST_SIDE;
            });
  }

  /** Bulky parcels are billed by the room that they take. */
  private static final class Freight {
    static int billedGrams(Parcel parcel) {
      int[] sides = parcel.millimetres;
      int volume = sides[0] * sides[1] * sides[2];
      return volume / 5000; // marker: bad-value
    }
  }
}
